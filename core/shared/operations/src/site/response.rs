//! The responses of the site service.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

use super::{
    BlobId, FolderId, Lock, Page, Resource, Rules, SiteConfiguration, SiteSettings, TokenGrant,
};
use crate::level3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SiteResponse {
    Done,
    Created,
    Page(ServedPage),
    Chunk(Bytes),
    Staged(BlobId),
    /// The path names a folder, but lacks the final slash.
    Folder,
    /// The folder has no index page, and the client may list it.
    Listable,
    /// Includes the locks on and below the resource. Inline bodies are omitted here and in
    /// listings.
    Described(Resource, Vec<Lock>),
    Listing(Vec<(String, Resource)>),
    Locked {
        lock: Lock,
        made_page: bool,
    },
    Level3Site(level3::Level3SiteSummary),
    Draft(FolderId),
    /// The paths that could not be kept.
    Missing(Vec<String>),
    Configuration(SiteConfiguration),
    Settings(SiteSettings),
    Level3Tokens(Vec<level3::Level3Grant>),
    Refused(SiteError),
    Admin(crate::admin::AdminResponse),
    Kv(crate::kv::KvResponse),
    App(crate::app::AppResponse),
    Txn(crate::txn::TxnResponse),
    Site(SiteSummary),
    Tokens(Vec<TokenGrant>),
    /// Whether that host name has a site of its own.
    HasSite(bool),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServedPage {
    pub page: Page,
    pub modified: UnixMs,
    pub role: PageRole,
    pub is_private: bool,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PageRole {
    Requested,
    Fallback,
    NotFound,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeptRelease {
    pub number: FolderId,
    /// 0 if unknown.
    pub published: UnixMs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SiteError {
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
    TooMany(SiteLimit),
    /// The chunks of this upload or download have been dropped.
    Expired,
    Malformed,
    /// The path belongs to an app.
    Mounted,
    NoSuchRelease,
    IsLive,
    /// Something in the folder would get a path above the limit.
    PathTooLong,
    /// These private folders would become public.
    WouldBecomePublic(Vec<String>),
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
pub enum SiteLimit {
    Uploads,
    CopiedEntries,
    Locks,
    Properties,
    Tokens,
    Hosts,
    Rules,
}
