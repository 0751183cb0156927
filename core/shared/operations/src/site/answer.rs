//! What the site replies.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

use super::{BlobId, Configuration, FolderId, Grant, Lock, Page, Resource, Rules, SiteSettings};
use crate::level3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Created,
    Page(Served),
    Chunk(Bytes),
    Staged(BlobId),
    /// The path names a folder, but lacks the final slash.
    Folder,
    /// The folder has no index page, and the client may list it.
    Listable,
    /// With the locks on it and below it. No inline body is in this or in a listing.
    Described(Resource, Vec<Lock>),
    Listing(Vec<(String, Resource)>),
    Locked {
        lock: Lock,
        made_page: bool,
    },
    Level3Site(level3::SiteSummary),
    Draft(FolderId),
    /// The paths that could not be kept.
    Missing(Vec<String>),
    Configuration(Configuration),
    Settings(SiteSettings),
    Level3Tokens(Vec<level3::Grant>),
    Refused(Refusal),
    Governed(crate::admin::Answer),
    Kv(crate::kv::Answer),
    App(crate::app::Answer),
    Txn(crate::txn::Answer),
    Site(SiteSummary),
    Tokens(Vec<Grant>),
    /// Whether that host name has a site of its own.
    HasSite(bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    pub page: Page,
    pub modified: UnixMs,
    pub role: Role,
    pub is_private: bool,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Asked,
    Fallback,
    NotFound,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteSummary {
    /// Empty for the default site.
    pub host: String,
    pub release: FolderId,
    /// Where a rollback goes.
    pub previous_release: Option<FolderId>,
    /// All that are kept, oldest first.
    pub releases: Vec<KeptRelease>,
    pub rules: Rules,
    /// Of all sites together.
    pub used_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeptRelease {
    pub number: FolderId,
    /// 0 if that is not known.
    pub published: UnixMs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    NotFound,
    Unauthorized,
    Forbidden,
    PreconditionFailed,
    Locked,
    NoSuchLock,
    /// The root cannot be replaced, moved, deleted or given properties.
    IsRoot,
    IsFolder,
    Exists,
    NoParent,
    /// Source and destination are the same, or one holds the other.
    Overlaps,
    NoSuchDraft,
    NoPreviousRelease,
    NoSuchName,
    NameTaken,
    PageTooLarge,
    StorageFull {
        limit_bytes: u64,
    },
    TooMany(Counted),
    /// The chunks of this upload or download have been dropped.
    Expired,
    Malformed,
    /// The path is an app's.
    Mounted,
    NoSuchRelease,
    IsLive,
    /// Something in the folder would get a path above the limit.
    PathTooLong,
    /// These private folders would become public.
    Uncovers(Vec<String>),
    /// A rule with this path or pattern matches nothing.
    Unmatched(String),
    /// The host's app at this prefix has keys, which would be lost.
    AppHasData(String),
    /// A draft lacks this private folder, and has one of its pages at this public path.
    Republishes {
        folder: String,
        path: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Counted {
    Uploads,
    CopiedEntries,
    Locks,
    Properties,
    Tokens,
    Hosts,
    Rules,
}
