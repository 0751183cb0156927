//! The JSON bodies of the routes below `/_troika/`. docs/http.md lists the routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_wire::cache::{CacheCondition, Miss};
use troika_wire::site::FolderId;
use troika_wire::{Digest, NodeId};

/// Turns a request from the site's live release to this draft.
pub const DRAFT_HEADER: &str = "troika-draft";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewDraft {
    pub draft: FolderId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageDigest {
    pub path: String,
    pub sha256: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewToken {
    pub token: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostOrder {
    /// The host's private key, its certificate and those of the issuers.
    pub pem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostSummary {
    pub name: String,
    pub has_certificate: bool,
}

/// One node's, since it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheReport {
    pub node: NodeId,
    pub hits: u64,
    pub misses: BTreeMap<Miss, u64>,
    /// Ordered because the cache was not serving.
    pub bypassed: u64,
    pub most_missed: Vec<MissedPath>,
    #[serde(flatten)]
    pub condition: CacheCondition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MissedPath {
    pub host: String,
    pub path: String,
    pub misses: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedRequest {
    /// Counts from 1 since the node started.
    pub number: u64,
    /// RFC 3339, by the node's own clock.
    pub time: String,
    pub client: IpAddr,
    pub method: String,
    pub host: String,
    pub target: String,
    pub status: u16,
    pub bytes: Option<u64>,
    /// Until the response began.
    pub microseconds: u64,
    pub cache_status: Option<String>,
    pub referer: Option<String>,
    pub user_agent: Option<String>,
}
