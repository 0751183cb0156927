//! Request preconditions: RFC 9110 section 13, and WebDAV's `If` header.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

use super::Page;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions {
    pub if_match: Option<Etags>,
    pub if_none_match: Option<Etags>,
    pub unmodified_since_seconds: Option<u64>,
    /// The lists of WebDAV's `If` header. If there are any, at least one must hold.
    pub if_lists: Vec<IfList>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Etags {
    Any,
    OneOf(Vec<String>),
}

/// Holds if each condition on the resource at `path` has the stated truth value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IfList {
    pub path: String,
    pub conditions: Vec<(IfCondition, bool)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IfCondition {
    LockedBy(String),
    Etag(String),
}

/// What exists at a path: a page (`None` for a folder), and when it was modified.
pub type CurrentResource<'a> = Option<(Option<&'a Page>, UnixMs)>;

impl Conditions {
    /// Evaluates `If-Match`, or else `If-Unmodified-Since`.
    pub fn passes_if_match(&self, current: CurrentResource) -> bool {
        match (&self.if_match, self.unmodified_since_seconds.zip(current)) {
            (Some(etags), _) => etags.include(current),
            (None, Some((since, (_, modified)))) => modified / 1000 <= since,
            (None, None) => true,
        }
    }

    /// Whether `If-None-Match` matches the resource.
    pub fn matches_if_none_match(&self, current: CurrentResource) -> bool {
        self.if_none_match.as_ref().is_some_and(|etags| etags.include(current))
    }

    pub fn submits_lock_token(&self, token: &str) -> bool {
        let mut conditions = self.if_lists.iter().flat_map(|list| &list.conditions);
        conditions.any(
            |(condition, _)| matches!(condition, IfCondition::LockedBy(named) if named == token),
        )
    }
}

impl Etags {
    fn include(&self, current: CurrentResource) -> bool {
        current.is_some_and(|(page, _)| match self {
            Self::Any => true,
            Self::OneOf(etags) => page.is_some_and(|page| etags.contains(&page.etag())),
        })
    }
}
