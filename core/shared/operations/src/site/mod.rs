//! What Troxy's HTTP adapter and the site service say inside the envelope.
//!
//! A read names only a host and a path. The adapter applies conditions, ranges and compression to
//! the voted reply, so all clients with the same credential share one cache entry.

mod administration;
mod answer;
mod conditions;
mod content_type;
mod resource;
mod rules;
mod write;

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

pub use self::administration::*;
pub use self::answer::*;
pub use self::conditions::*;
pub use self::content_type::*;
pub use self::resource::*;
pub use self::rules::*;
pub use self::write::*;
use troika_wire::Digest;

use crate::audit::Audited;
use crate::level3;

/// Pages move through ordering in pieces of this size.
pub const CHUNK_BYTES: usize = 256 * 1024;
pub const PAGE_BYTES_MAX: u64 = 1024 * 1024 * 1024;
pub const PATH_BYTES_MAX: usize = 4096;
/// In one [`Step::Keep`].
pub const KEPT_PAGES_MAX: usize = 256;
pub const CONTENT_TYPE_BYTES_MAX: usize = 256;

/// Names the chunks of one upload. Never used twice.
pub type BlobId = u64;
/// Never used twice. A release or a draft is named by its root folder.
pub type FolderId = u64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// A name that has no site of its own gets the default one.
    pub host: String,
    /// In place of the site's live release.
    pub draft: Option<FolderId>,
    pub path: String,
}

impl Target {
    pub fn at(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// Does nothing, but only a working quorum can answer it.
    Ping,
    Get(Target),
    /// With a credential, it works only while that is valid.
    GetChunk {
        blob: BlobId,
        index: u32,
    },
    Describe(Target),
    /// A folder's entries, from its last group of them down. One that moves may come twice.
    List {
        target: Target,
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
    Write(Box<Write>),
    /// Whether a write with so many more bytes would succeed now. It changes nothing.
    Rehearse(Box<Write>, u64),
    Level3Release(Target, level3::Step),
    Configuration,
    /// A host's sealed key and certificates.
    Certificate(String),
    Administer(Administration),
    Govern(crate::admin::Operation),
    Kv(Box<crate::kv::Operation>),
    App(crate::app::Operation),
    Txn(Box<crate::txn::Operation>),
    /// One that was refused as locked, with the age that it was given then.
    KvAgain(crate::txn::Age, Box<crate::kv::Operation>),
    /// Its host is empty, or has a site.
    Release(Target, Step),
    Audited(Box<Audited>),
    HasSite(String),
}

/// A step in replacing a whole site at once. `make_public` names the private folders that may stop
/// being so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Describe,
    /// An empty draft. It replaces any other draft of the site.
    Begin,
    /// Adds the live pages that have these paths and digests to the draft.
    Keep(Vec<KeptPage>),
    SetRules {
        rules: Rules,
        make_public: Vec<String>,
    },
    /// A draft without rules gets those that are in force.
    Publish {
        make_public: Vec<String>,
    },
    /// Without `to`, to the release that the live one replaced.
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
    /// That its name suggests.
    pub media_type: String,
}

/// Unicode's NFC, the one form in which names are stored and compared.
pub fn composed(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.nfc().collect::<String>().into() }
}

/// Whether `path` is `folder` or lies below it. A final slash on either makes no difference.
pub fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
