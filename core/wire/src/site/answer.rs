//! What the site replies.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BlobId, Configuration, FolderId, Grant, Lock, Page, Resource, Rules, SiteSettings};
use crate::bundle::UnixMs;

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
    Site(SiteSummary),
    Draft(FolderId),
    /// The paths that could not be kept.
    Missing(Vec<String>),
    Configuration(Configuration),
    Settings(SiteSettings),
    Tokens(Vec<Grant>),
    Refused(Refusal),
    Governed(crate::governance::Answer),
    Kv(crate::kv::Answer),
    App(crate::app::Answer),
    Txn(crate::txn::Answer),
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
    pub previous_release: Option<FolderId>,
    pub rules: Rules,
    /// Of all sites together.
    pub used_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Counted {
    Uploads,
    CopiedEntries,
    Locks,
    Properties,
    Tokens,
    Hosts,
}
