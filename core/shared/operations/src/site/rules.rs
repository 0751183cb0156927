//! How a release is served: what its `troika.toml` says.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{composed, is_within};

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

/// What one rule applies to.
#[derive(Clone, Copy, Debug)]
pub enum RuleTarget<'a> {
    Page(&'a str),
    /// A folder, or one page.
    Path(&'a str),
    Pattern(&'a str),
}

impl<'a> RuleTarget<'a> {
    pub fn text(self) -> &'a str {
        let (Self::Page(text) | Self::Path(text) | Self::Pattern(text)) = self;
        text
    }

    /// A folder's `path` ends in a slash.
    pub fn matches(self, path: &str) -> bool {
        match self {
            Self::Page(page) => path == page && !path.ends_with('/'),
            Self::Path(folder) => is_within(path, folder),
            Self::Pattern(pattern) => matches(pattern, path),
        }
    }
}

impl Rules {
    /// In TOML, a setting that follows a table of headers lands in that table.
    pub fn check_header_name(name: &str) -> Result<(), String> {
        let settings = ["not_found", "fallback", "private", "listed", "headers"];
        if settings.contains(&name.to_ascii_lowercase().as_str()) {
            return Err(format!(
                "{name:?} is a setting and no header. It must stand above the first [headers] table."
            ));
        }
        Ok(())
    }

    pub fn targets(&self) -> impl Iterator<Item = RuleTarget<'_>> {
        let pages = self.not_found.iter().chain(&self.fallback).map(|it| RuleTarget::Page(it));
        let folders = self.private.iter().chain(&self.listed).map(|it| RuleTarget::Path(it));
        pages.chain(folders).chain(self.headers.keys().map(|it| RuleTarget::Pattern(it)))
    }

    /// With every name in one Unicode form.
    #[must_use]
    pub fn composed(mut self) -> Self {
        let Self { not_found, fallback, private, listed, headers } = &mut self;
        for name in not_found.iter_mut().chain(fallback).chain(private).chain(listed) {
            *name = composed(name).into_owned();
        }
        for (pattern, set) in std::mem::take(headers) {
            headers.entry(composed(&pattern).into_owned()).or_default().extend(set);
        }
        self
    }

    pub fn is_private(&self, path: &str) -> bool {
        self.private.iter().any(|folder| is_within(path, folder))
    }

    /// The folders that are private now, would not be under `next`, and are not in `make_public`.
    pub fn uncovered_by(&self, next: &Self, make_public: &[String]) -> Vec<String> {
        let is_uncovered =
            |folder: &&String| !next.is_private(folder) && !names(make_public, folder);
        self.private.iter().filter(is_uncovered).cloned().collect()
    }

    pub fn explain_uncovered(folders: &[String]) -> String {
        format!(
            "That would make {} public. Keep it under `private` in the rules, or ask for it by name: --make-public FOLDER, or make_public in a request.",
            folders.join(" and ")
        )
    }

    pub fn explain_unmatched(rule: &str) -> String {
        let hint =
            if rule.contains('%') { " Write a name as it is, without % escapes." } else { "" };
        format!("{rule:?} matches no page or folder, so its rule would have no effect.{hint}")
    }

    pub fn make_public(&mut self, folders: &[String]) {
        self.private.retain(|folder| !names(folders, folder));
    }

    /// Keeps what is private at or below `from` so at `to`. Returns whether that took a new rule.
    pub fn follow(&mut self, from: &str, to: &str) -> bool {
        let (from, to) = (from.trim_end_matches('/'), to.trim_end_matches('/'));
        let moved = self.private.iter().filter(|folder| is_within(folder, from));
        let moved = moved.map(|folder| [to, &folder[from.len()..]].concat());
        let new: Vec<_> = moved.filter(|folder| !self.is_private(folder)).collect();
        self.private.extend_from_slice(&new);
        !new.is_empty()
    }

    /// Those of longer patterns come later, and win.
    pub fn headers_for(&self, path: &str) -> Vec<(String, String)> {
        let mut matching: Vec<_> =
            self.headers.iter().filter(|(pattern, _)| matches(pattern, path)).collect();
        matching.sort_by_key(|(pattern, _)| pattern.len());
        matching.into_iter().flat_map(|(_, headers)| headers.clone()).collect()
    }
}

fn names(list: &[String], folder: &str) -> bool {
    list.iter().any(|one| one.trim_end_matches('/') == folder.trim_end_matches('/'))
}

/// A pattern is a path, a folder with its final slash, or has one `*` for any text.
fn matches(pattern: &str, path: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => path.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => path == pattern || (pattern.ends_with('/') && path.starts_with(pattern)),
    }
}
