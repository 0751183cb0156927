//! The operations of the site service, which stores a tree of pages for each host name.
//!
//! A read names only a host and a path. The adapter applies conditions, ranges and compression to
//! the voted reply, so all clients with the same credential share one cache entry.

mod conditions;
mod content_type;
mod document;
mod resource;
mod rules;
mod write;

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use unicode_normalization::UnicodeNormalization;

pub use self::conditions::*;
pub use self::content_type::*;
pub use self::document::*;
pub use self::resource::*;
pub use self::rules::*;
pub use self::write::*;

pub const PAGE_BYTES_MAX: u64 = 1024 * 1024 * 1024;
pub const PATH_BYTES_MAX: usize = 4096;
/// The most pages in one [`ReleaseStep::Keep`].
pub const KEPT_PAGES_MAX: usize = 256;
pub const CONTENT_TYPE_BYTES_MAX: usize = 256;

/// Never reused. A release or a draft is identified by its root folder.
pub type FolderId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteTarget {
    /// A name that has no site of its own gets the default one.
    pub host: String,
    /// A draft to use instead of the site's live release.
    pub draft: Option<FolderId>,
    pub path: String,
}

impl SiteTarget {
    pub fn at(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SiteOperation {
    Get(SiteTarget),
    Describe(SiteTarget),
    /// Lists a folder's entries in the order of their names.
    List {
        target: SiteTarget,
        after: Option<String>,
    },
    Write(Box<SiteWrite>),
    /// Checks whether the write would succeed now with this many more bytes. It changes nothing.
    DryRun(Box<SiteWrite>, u64),
    Render(Box<DocumentRequest>),
    /// The target's host must be empty or have its own site.
    Release(SiteTarget, ReleaseStep),
    HasSite(String),
    /// Gives a host name its own site. An encrypted certificate replaces the existing one.
    AddHost(String, Option<Bytes>),
    RemoveHost(String),
    /// A host's encrypted key and certificates.
    Certificate(String),
}

/// A step in replacing a whole site atomically. `make_public` names the private folders that may
/// become public.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReleaseStep {
    Describe,
    /// Creates an empty draft, which replaces any other draft of the site.
    Begin,
    /// Adds the live pages that have these paths and digests to the draft.
    Keep(Vec<KeptPage>),
    SetRules {
        rules: Rules,
        make_public: Vec<String>,
    },
    /// A draft without rules inherits the current rules.
    Publish {
        make_public: Vec<String>,
    },
    /// Without `to`, rolls back to the previous release.
    RollBack {
        to: Option<FolderId>,
        make_public: Vec<String>,
    },
    Delete(FolderId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptPage {
    pub path: String,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SiteSummary {
    /// Empty for the default site.
    pub host: String,
    pub release: FolderId,
    /// The release that a rollback restores.
    pub previous_release: Option<FolderId>,
    /// All retained releases, oldest first.
    pub releases: Vec<KeptRelease>,
    pub rules: Rules,
    /// The storage used by all sites together.
    pub used_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeptRelease {
    pub number: FolderId,
    /// 0 if unknown.
    pub published: UnixMs,
}

/// Unicode's NFC, the one form in which names are stored and compared.
pub fn to_nfc(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.nfc().collect::<String>().into() }
}

/// Whether `path` is `folder` or lies below it. A final slash on either makes no difference.
pub fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
