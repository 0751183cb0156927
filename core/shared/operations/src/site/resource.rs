//! Pages and folders.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use super::FolderId;
use crate::blobs::BlobId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub kind: ResourceKind,
    pub created: UnixMs,
    pub modified: UnixMs,
    pub properties: Vec<Property>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResourceKind {
    Folder(FolderId),
    Page(Page),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page {
    pub content_type: String,
    pub length: u64,
    /// SHA-256 of the body.
    pub digest: Digest,
    pub body: PageBody,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PageBody {
    Inline(Bytes),
    /// A blob never changes, so a download cannot mix versions. All chunks but the last are full.
    Blob(BlobId),
}

/// A property set by a WebDAV client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Property {
    pub name: PropertyName,
    pub xml: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PropertyName {
    pub namespace: String,
    pub local: String,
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

impl Resource {
    pub fn new(kind: ResourceKind, now: UnixMs) -> Self {
        Self { kind, created: now, modified: now, properties: Vec::new() }
    }

    pub fn page(&self) -> Option<&Page> {
        if let ResourceKind::Page(page) = &self.kind { Some(page) } else { None }
    }

    pub fn folder(&self) -> Option<FolderId> {
        if let ResourceKind::Folder(id) = self.kind { Some(id) } else { None }
    }
}

impl Page {
    pub fn etag(&self) -> String {
        etag(self.digest, &self.content_type)
    }
}

/// The entity tag, without quotes.
pub fn etag(body: Digest, content_type: &str) -> String {
    hex::encode(&Digest::of("etag", &(body, content_type)).0[..16])
}
