//! The top-level operation, and those that Troxy's HTTP adapter sends to the site service.
//!
//! A read names only a host and a path. The adapter applies conditions, ranges and compression to
//! the voted reply, so all clients with the same credential share one cache entry.

mod administration;
mod conditions;
mod content_type;
mod resource;
mod response;
mod rules;
mod write;

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

pub use self::administration::*;
pub use self::conditions::*;
pub use self::content_type::*;
pub use self::resource::*;
pub use self::response::*;
pub use self::rules::*;
pub use self::write::*;
use troika_wire::Digest;

use crate::audit::Audited;
use crate::level3;

/// Pages are ordered in chunks of this size.
pub const CHUNK_BYTES: usize = 256 * 1024;
pub const PAGE_BYTES_MAX: u64 = 1024 * 1024 * 1024;
pub const PATH_BYTES_MAX: usize = 4096;
/// The most pages in one [`ReleaseStep::Keep`].
pub const KEPT_PAGES_MAX: usize = 256;
pub const CONTENT_TYPE_BYTES_MAX: usize = 256;

/// Identifies the chunks of one upload. Never reused.
pub type BlobId = u64;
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
    /// Does nothing, but only a working quorum can answer it.
    Ping,
    Get(SiteTarget),
    /// With a credential, this works only while the credential is valid.
    GetChunk {
        blob: BlobId,
        index: u32,
    },
    Describe(SiteTarget),
    /// Lists a folder's entries by group, last group first. An entry that moves may appear twice.
    List {
        target: SiteTarget,
        below: Option<u32>,
    },
    /// Whether the credential may write anywhere.
    Authorize,
    /// Adds a full chunk to an upload, or begins one.
    Stage {
        blob: Option<BlobId>,
        chunk: Bytes,
    },
    Abandon {
        blob: BlobId,
    },
    Write(Box<SiteWrite>),
    /// Checks whether the write would succeed now with this many more bytes. It changes nothing.
    DryRun(Box<SiteWrite>, u64),
    Level3Release(SiteTarget, level3::Level3ReleaseStep),
    Configuration,
    /// A host's sealed key and certificates.
    Certificate(String),
    Administer(Administration),
    Admin(crate::admin::AdminOperation),
    Kv(Box<crate::kv::KvOperation>),
    App(crate::app::AppOperation),
    Txn(Box<crate::txn::TxnOperation>),
    /// Retries an operation that was refused as locked, with the age that it was given then.
    KvRetry(crate::txn::Age, Box<crate::kv::KvOperation>),
    /// The target's host must be empty or have its own site.
    Release(SiteTarget, ReleaseStep),
    Audited(Box<Audited>),
    HasSite(String),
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
    /// The media type guessed from the page's name.
    pub media_type: String,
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
