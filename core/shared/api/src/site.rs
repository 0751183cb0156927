//! The JSON bodies of the routes below `/_troika/`. docs/use/http.md lists the routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use troika_operations::auth::{Access, TokenGrant};
use troika_operations::site::FolderId;
use troika_wire::cache::{CacheCondition, Miss};
use troika_wire::{Digest, NodeId};

use crate::txn::Text;

/// Directs a request to the named draft instead of the site's live release.
pub const DRAFT_HEADER: &str = "troika-draft";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewDraft {
    pub draft: FolderId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PageDigest {
    pub path: String,
    pub sha256: Digest,
}

/// What a token may do. A new token with no `prefix`, `keys` or `app` covers all pages and no keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TokenRights {
    pub name: String,
    /// Applies to both pages and keys.
    pub access: Access,
    /// The folder whose pages the token covers.
    pub prefix: Option<String>,
    /// Restricts the token's pages and app to this site.
    pub host: Option<String>,
    /// The token covers the keys with this prefix. An empty prefix covers all keys.
    pub keys: Option<Text>,
    /// The path of the app that the token may deploy and roll back.
    pub app: Option<String>,
}

/// A token as it is listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TokenSummary {
    pub name: String,
    pub access: Access,
    pub prefix: Option<String>,
    pub host: Option<String>,
    pub keys: Option<Text>,
    pub app: Option<String>,
    /// Present if its clients sign in with a certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<ClientCertificateSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ClientCertificateSummary {
    /// The common name in certificates from a user's CA. Null if the cluster issues them.
    pub subject: Option<String>,
    /// When the newest certificate or CA expires, in seconds since 1970.
    pub not_after: u64,
}

/// Where a token's certificates come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum CertificateSource {
    /// The cluster issues one, which is valid for this many days.
    Issue { days: u16 },
    /// Any certificate with this common name that one of these CAs, in PEM, has signed.
    Trust { subject: String, ca: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CertificateToken {
    pub rights: TokenRights,
    pub source: CertificateSource,
}

/// In PEM. The cluster keeps only a hash of the certificate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct IssuedCertificate {
    pub certificate: String,
    pub key: String,
}

impl From<TokenGrant> for TokenSummary {
    fn from(TokenGrant { name, access, host, pages, keys, app, certificate }: TokenGrant) -> Self {
        let certificate = certificate
            .map(|it| ClientCertificateSummary { subject: it.subject, not_after: it.not_after });
        Self { name, access, prefix: pages, host, keys: keys.map(Text), app, certificate }
    }
}

impl TokenSummary {
    /// Describes the rights in words, with one phrase for each scope.
    pub fn describe(&self) -> String {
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HostCertificateInput {
    /// The host's private key, its certificate and the issuers' certificates.
    pub pem: Option<String>,
    /// Accept the certificate even if browsers cannot use it.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HostSummary {
    pub name: String,
    pub has_certificate: bool,
}

/// One node's cache statistics since it started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CacheReport {
    pub node: NodeId,
    pub hits: u64,
    pub misses: BTreeMap<Miss, u64>,
    /// Reads that were ordered because the cache was not serving.
    pub bypassed: u64,
    pub most_missed: Vec<MissedPath>,
    #[serde(flatten)]
    pub condition: CacheCondition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
    /// The time until the response began.
    pub microseconds: u64,
    pub cache_status: Option<String>,
    pub referer: Option<String>,
    pub user_agent: Option<String>,
}
