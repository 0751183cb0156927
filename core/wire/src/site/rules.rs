//! How a release is served: what its `troika.toml` says.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const RULES_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// The page that is sent with a 404.
    pub not_found: Option<String>,
    /// The page of a single-page app, which is sent in place of a missing one.
    pub fallback: Option<String>,
    /// Folders that need a token to read.
    pub private: Vec<String>,
    /// Folders whose entries anyone may list.
    pub listed: Vec<String>,
    /// By a pattern for the path.
    pub headers: BTreeMap<String, BTreeMap<String, String>>,
}

impl Rules {
    /// Those of longer patterns come later, and win.
    pub fn headers_for(&self, path: &str) -> Vec<(String, String)> {
        let mut matching: Vec<_> =
            self.headers.iter().filter(|(pattern, _)| matches(pattern, path)).collect();
        matching.sort_by_key(|(pattern, _)| pattern.len());
        matching.into_iter().flat_map(|(_, headers)| headers.clone()).collect()
    }
}

/// A pattern is a path, a folder with its final slash, or has one `*` for any text.
fn matches(pattern: &str, path: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => path.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => path == pattern || (pattern.ends_with('/') && path.starts_with(pattern)),
    }
}
