//! The rules for serving a release, from its `troika.toml`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{is_within, to_nfc};

pub const RULES_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// Response headers, by path pattern.
    pub headers: BTreeMap<String, BTreeMap<String, String>>,
    /// Private folders that need a client certificate to read.
    pub client_certificate: Vec<String>,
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
    /// Catches a misplaced setting: in TOML, one that follows a headers table becomes part of it.
    pub fn check_header_name(name: &str) -> Result<(), String> {
        let settings =
            ["not_found", "fallback", "private", "listed", "client_certificate", "headers"];
        if settings.contains(&name.to_ascii_lowercase().as_str()) {
            return Err(format!(
                "{name:?} is a setting, not a header. It must come before the first [headers] table."
            ));
        }
        Ok(())
    }

    pub fn targets(&self) -> impl Iterator<Item = RuleTarget<'_>> {
        let pages = self.not_found.iter().chain(&self.fallback).map(|it| RuleTarget::Page(it));
        let folders = self.private_folders().chain(&self.listed).map(|it| RuleTarget::Path(it));
        pages.chain(folders).chain(self.headers.keys().map(|it| RuleTarget::Pattern(it)))
    }

    /// Normalizes every name to Unicode NFC.
    #[must_use]
    pub fn into_nfc(mut self) -> Self {
        let Self { not_found, fallback, private, listed, headers, client_certificate } = &mut self;
        let folders = private.iter_mut().chain(listed).chain(client_certificate);
        for name in not_found.iter_mut().chain(fallback).chain(folders) {
            *name = to_nfc(name).into_owned();
        }
        for (pattern, set) in std::mem::take(headers) {
            headers.entry(to_nfc(&pattern).into_owned()).or_default().extend(set);
        }
        self
    }

    pub fn is_private(&self, path: &str) -> bool {
        self.private_folders().any(|folder| is_within(path, folder))
    }

    pub fn private_folders(&self) -> impl Iterator<Item = &String> {
        self.private.iter().chain(&self.client_certificate)
    }

    pub fn needs_certificate(&self, path: &str) -> bool {
        self.client_certificate.iter().any(|folder| is_within(path, folder))
    }

    /// Protects `folder` as `earlier` did, unless these rules do that already.
    pub fn keep_private(&mut self, earlier: &Self, folder: &str) {
        if contains_folder(&earlier.client_certificate, folder) && !self.needs_certificate(folder) {
            self.client_certificate.push(folder.to_owned());
        } else if !self.is_private(folder) {
            self.private.push(folder.to_owned());
        }
    }

    /// The folders that are private now, would not be under `next`, and are not in `make_public`.
    /// So is one that no longer needs a certificate, because its apps would be public.
    pub fn made_public_by(&self, next: &Self, make_public: &[String]) -> Vec<String> {
        let private = self.private.iter().filter(|folder| !next.is_private(folder));
        let certified = self.client_certificate.iter().filter(|it| !next.needs_certificate(it));
        private.chain(certified).filter(|it| !contains_folder(make_public, it)).cloned().collect()
    }

    pub fn explain_made_public(folders: &[String]) -> String {
        format!(
            "That would make {} public, or drop its need for a certificate. Keep its rule, or ask for it by name: --make-public FOLDER, or make_public in a request.",
            folders.join(" and ")
        )
    }

    pub fn explain_unmatched(rule: &str) -> String {
        let hint =
            if rule.contains('%') { " Write a name as it is, without % escapes." } else { "" };
        format!("{rule:?} matches no page or folder, so its rule would have no effect.{hint}")
    }

    pub fn make_public(&mut self, folders: &[String]) {
        for list in [&mut self.private, &mut self.client_certificate] {
            list.retain(|folder| !contains_folder(folders, folder));
        }
    }

    /// Makes what is private at or below `from` private at `to` too. Returns whether it added a
    /// rule.
    pub fn extend_private(&mut self, from: &str, to: &str) -> bool {
        let (from, to) = (from.trim_end_matches('/'), to.trim_end_matches('/'));
        let moved = |list: &[String], is_covered: fn(&Self, &str) -> bool| {
            let below = list.iter().filter(|folder| is_within(folder, from));
            let moved = below.map(|folder| [to, &folder[from.len()..]].concat());
            Vec::from_iter(moved.filter(|folder| !is_covered(self, folder)))
        };
        let private = moved(&self.private, Self::is_private);
        let certified = moved(&self.client_certificate, Self::needs_certificate);
        self.private.extend_from_slice(&private);
        self.client_certificate.extend_from_slice(&certified);
        !private.is_empty() || !certified.is_empty()
    }

    /// Headers from longer patterns come later, and take precedence.
    pub fn headers_for(&self, path: &str) -> Vec<(String, String)> {
        let mut matching: Vec<_> =
            self.headers.iter().filter(|(pattern, _)| matches(pattern, path)).collect();
        matching.sort_by_key(|(pattern, _)| pattern.len());
        matching.into_iter().flat_map(|(_, headers)| headers.clone()).collect()
    }
}

fn contains_folder(list: &[String], folder: &str) -> bool {
    list.iter().any(|one| one.trim_end_matches('/') == folder.trim_end_matches('/'))
}

/// A pattern is a path, a folder with its final slash, or has one `*` for any text.
fn matches(pattern: &str, path: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => path.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => path == pattern || (pattern.ends_with('/') && path.starts_with(pattern)),
    }
}
