//! What must hold for a request to go ahead: RFC 9110 section 13, and WebDAV's `If`.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

use super::Page;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions {
    pub if_match: Option<Etags>,
    pub if_none_match: Option<Etags>,
    pub unmodified_since_seconds: Option<u64>,
    /// If there are any, one of them must hold.
    pub claims: Vec<Claim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Etags {
    Any,
    OneOf(Vec<String>),
}

/// That each fact about the resource at `path` is as stated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub path: String,
    pub facts: Vec<(Fact, bool)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    LockedBy(String),
    Etag(String),
}

/// What exists at a path: a page or else a folder, and when it was modified.
pub type Current<'a> = Option<(Option<&'a Page>, UnixMs)>;

impl Conditions {
    /// `If-Match`, or else `If-Unmodified-Since`.
    pub fn is_as_expected(&self, current: Current) -> bool {
        match (&self.if_match, self.unmodified_since_seconds.zip(current)) {
            (Some(etags), _) => etags.include(current),
            (None, Some((since, (_, modified)))) => modified / 1000 <= since,
            (None, None) => true,
        }
    }

    /// Whether `If-None-Match` names it.
    pub fn is_known(&self, current: Current) -> bool {
        self.if_none_match.as_ref().is_some_and(|etags| etags.include(current))
    }

    pub fn submits(&self, token: &str) -> bool {
        let mut facts = self.claims.iter().flat_map(|claim| &claim.facts);
        facts.any(|(fact, _)| matches!(fact, Fact::LockedBy(named) if named == token))
    }
}

impl Etags {
    fn include(&self, current: Current) -> bool {
        current.is_some_and(|(page, _)| match self {
            Self::Any => true,
            Self::OneOf(etags) => page.is_some_and(|page| etags.contains(&page.etag())),
        })
    }
}
