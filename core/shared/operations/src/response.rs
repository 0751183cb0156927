//! The response to any operation, and the errors that the services share.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::codec::encode;
use troika_wire::envelope::Reply;

use crate::auth::TokenGrant;
use crate::blobs::BlobId;
use crate::settings::{SiteConfiguration, SiteSettings};
use crate::site::{Document, FolderId, Lock, Resource, ServedPage, SiteSummary};

/// Responses are stored for idempotency keys, so new variants go at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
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
    Site(SiteSummary),
    Draft(FolderId),
    /// The paths that could not be kept.
    Missing(Vec<String>),
    Configuration(SiteConfiguration),
    Settings(SiteSettings),
    Tokens(Vec<TokenGrant>),
    Refused(ServiceError),
    Admin(crate::admin::AdminResponse),
    Kv(crate::kv::KvResponse),
    App(crate::app::AppResponse),
    Txn(crate::txn::TxnResponse),
    /// Whether that host name has a site of its own.
    HasSite(bool),
    Document(Box<Document>),
    /// A part of the work is done, and the same request continues it.
    Unfinished,
    /// CAs' certificates, in DER.
    Issuers(Vec<Bytes>),
}

impl Response {
    pub fn into_reply(self) -> Reply {
        Reply::new(encode(&self))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceError {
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
    TooMany(ServiceLimit),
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
    /// The request's XML is refused, with this HTTP status and message.
    Xml(u16, String),
    /// The token with this name already stands for that subject and CA.
    SubjectTaken(String),
    /// A renewal must keep the token's kind and subject.
    NotRenewable,
    /// The rules demand a client certificate for the path.
    NeedsCertificate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceLimit {
    Uploads,
    Copies,
    Locks,
    Properties,
    Tokens,
    Hosts,
    Rules,
    Issuers,
}
