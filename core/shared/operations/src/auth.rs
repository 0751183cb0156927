//! Tokens, and what each may do.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::envelope::Credential;

use crate::app::MountPoint;
use crate::site::is_within;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AuthOperation {
    /// Checks that the request's token has write access to anything.
    CheckWriter,
    /// This and the next four are only for the owner.
    ListTokens,
    AddToken(Credential, TokenGrant),
    RevokeToken(String),
    /// Adds a token whose clients sign in with a certificate.
    AddCertificate(TokenGrant, NewCertificate),
    /// Names such a token, and replaces its certificate or its CAs.
    RenewCertificate(String, NewCertificate),
    /// The CAs that are trusted for this common name. It needs no token.
    Issuers(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewCertificate {
    pub grant: CertificateGrant,
    /// For a subject: the CA of each credential, in DER.
    pub issuers: Vec<Bytes>,
}

/// The certificates that stand for a token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateGrant {
    /// The common name in certificates from a user's CA. `None` if the cluster issues them.
    pub subject: Option<String>,
    /// When the newest certificate or CA expires, in seconds since 1970.
    pub not_after: u64,
    /// One for each CA, or for each issued certificate, newest first.
    pub credentials: Vec<Credential>,
}

/// What a token may do. Anything not named here is denied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenGrant {
    pub name: String,
    /// Applies to both pages and keys.
    pub access: Access,
    /// Restricts the pages and the app to this site. If `None`, the token covers the pages of every
    /// site, and its app is on the default site.
    pub host: Option<String>,
    /// The folder whose pages the token covers.
    pub pages: Option<String>,
    /// A prefix of etcd's keys.
    pub keys: Option<Bytes>,
    /// The path of an app that the token may deploy and roll back.
    pub app: Option<String>,
    pub certificate: Option<CertificateGrant>,
}

impl TokenGrant {
    pub fn covers_page(&self, site: &str, path: &str) -> bool {
        self.pages.as_ref().is_some_and(|folder| is_within(path, folder))
            && self.host.as_ref().is_none_or(|host| host == site)
    }

    pub fn may_deploy(&self, MountPoint { host, at }: &MountPoint) -> bool {
        self.app.as_ref() == Some(at) && self.host.as_deref().unwrap_or_default() == host
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Read,
    Write,
}
