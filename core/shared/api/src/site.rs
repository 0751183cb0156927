//! The JSON bodies of the routes below `/_troika/`. docs/http.md lists the routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_operations::site::{Access, FolderId, Grant};
use troika_wire::cache::{CacheCondition, Miss};
use troika_wire::{Digest, NodeId};

use crate::txn::Text;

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

/// What a token may do. A new one with no `prefix`, `keys` or `app` opens all pages, and no key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRights {
    pub name: String,
    /// To its pages and its keys.
    pub access: Access,
    /// The folder whose pages it opens.
    pub prefix: Option<String>,
    /// The only site that its pages and its app are on.
    pub host: Option<String>,
    /// It opens the keys that begin with this, and so all of them if it is empty.
    pub keys: Option<Text>,
    /// The path of the app that it may deploy and roll back.
    pub app: Option<String>,
}

impl From<Grant> for TokenRights {
    fn from(Grant { name, access, host, pages, keys, app }: Grant) -> Self {
        Self { name, access, prefix: pages, host, keys: keys.map(Text), app }
    }
}

impl TokenRights {
    /// One phrase for each scope.
    pub fn in_words(&self) -> String {
        let Self { access, prefix, host, keys, app, .. } = self;
        let access = if *access == Access::Write { "write" } else { "read" };
        let pages = prefix.as_ref().map(|folder| {
            format!("{access} pages in {folder} of {}", host.as_deref().unwrap_or("every site"))
        });
        let keys = keys.as_ref().map(|Text(prefix)| match str::from_utf8(prefix) {
            Ok("") => format!("{access} all keys"),
            Ok(text) => format!("{access} keys that begin with {text:?}"),
            Err(_) => format!("{access} keys that begin with \"{}\"", prefix.escape_ascii()),
        });
        let host = host.as_deref().unwrap_or_default();
        let app = app.as_ref().map(|at| format!("deploy the app at {host}{at}"));
        [pages, keys, app].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewToken {
    pub token: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostOrder {
    /// The host's private key, its certificate and those of the issuers.
    pub pem: Option<String>,
    /// Also takes a certificate that browsers cannot use.
    #[serde(default)]
    pub force: bool,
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
