//! Changes to one page or folder.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;

use super::{Conditions, PropertyName, SiteTarget, is_within};
use crate::blobs::BlobId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteWrite {
    pub target: SiteTarget,
    pub conditions: Conditions,
    pub change: ResourceChange,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResourceChange {
    /// Also creates missing parent folders.
    Put(Content),
    Delete,
    MakeFolder,
    /// WebDAV's COPY or MOVE.
    Transfer {
        to: String,
        overwrite: bool,
        how: TransferKind,
    },
    /// Each property with its new value, or with none to remove it.
    Patch(Vec<(PropertyName, Option<String>)>),
    Lock(Lock),
    /// Refreshes the lock that the conditions name.
    Refresh {
        seconds: u32,
    },
    Unlock {
        token: String,
    },
}

/// The staged chunks, if any, and then `tail`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub content_type: String,
    pub digest: Digest,
    pub blob: Option<BlobId>,
    pub tail: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransferKind {
    Move,
    Copy,
    CopyWithoutEntries,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub token: String,
    /// Without a final slash.
    pub path: String,
    pub is_exclusive: bool,
    pub is_deep: bool,
    pub owner_xml: String,
    /// The time until the lock expires.
    pub seconds: u32,
}

impl SiteWrite {
    pub fn unconditional(target: SiteTarget, change: ResourceChange) -> Box<Self> {
        Box::new(Self { target, conditions: Conditions::default(), change })
    }
}

impl Content {
    pub fn whole(content_type: impl Into<String>, body: Bytes) -> Self {
        let (content_type, digest) = (content_type.into(), Digest::of_bytes(&body));
        Self { content_type, digest, blob: None, tail: body }
    }
}

impl Lock {
    pub fn covers(&self, path: &str) -> bool {
        self.path == path.trim_end_matches('/') || (self.is_deep && is_within(path, &self.path))
    }
}
