//! What administrators decide for a whole cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Policy, PublicKey, SignedCommand};

/// What a node must know even while there is no quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AccessConfig {
    pub administrators: Vec<Administrator>,
    pub recovery: Option<Recovery>,
    pub policy: Versioned<Policy>,
    pub addresses: Versioned<Directory>,
}

/// A value that one of a higher serial replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Versioned{T}")]
pub struct Versioned<T> {
    pub serial: u64,
    pub value: T,
    /// The command that set it, which nodes pass on to a peer that has missed it.
    pub order: Option<SignedCommand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Administrator {
    pub name: String,
    /// Ed25519.
    pub key: PublicKey,
    pub role: Rights,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Rights {
    ReadOnly,
    Admin,
}

/// The public halves of the keys that the recovery shares give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Recovery {
    /// Ed25519. It has an administrator's rights.
    pub signing_key: PublicKey,
    /// X25519.
    pub backup_key: PublicKey,
    pub threshold: u8,
    pub shares: u8,
}

/// By node key.
pub type Directory = BTreeMap<PublicKey, Addresses>;

/// As others see the node, so outside any NAT.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Addresses {
    /// `host:port`.
    pub peer: String,
    /// The agent's URL.
    pub console: String,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CertificateSummary {
    pub names: Vec<String>,
    pub issuer: String,
    /// SHA-256, in hex.
    pub fingerprint: String,
    /// Seconds since 1970.
    pub not_before: u64,
    pub not_after: u64,
    pub origin: KeyOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyOrigin {
    Imported,
    /// The cluster made it, for a certificate request.
    Requested,
    Acme,
}

/// With it an administrator agrees to the authority's terms of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Acme {
    pub directory: String,
    pub names: Vec<String>,
    pub email: Option<String>,
    /// In PEM: the authority of the directory's own HTTPS, if browsers do not know it.
    pub server_ca: Option<String>,
    /// In PEM: the roots that a certificate must chain to, in place of those of browsers.
    pub roots: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AcmeOrder {
    #[serde(flatten)]
    pub settings: Acme,
    /// Even if the names lack one of the certificate in use.
    #[serde(default)]
    pub force: bool,
    /// Discards the account's key, for an account that the authority has closed.
    #[serde(default)]
    pub new_account: bool,
}

/// The cluster's account with its authority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AcmeAccount {
    pub url: String,
    /// The authority's name in CAA records. If it publishes none, the records have a placeholder.
    pub caa_identity: Option<String>,
    /// For each DNS name, the line of a zone file that lets only this account get a certificate (RFC 8657).
    pub caa_records: Vec<String>,
}

impl AccessConfig {
    pub fn may_change(&self, key: &PublicKey) -> bool {
        self.holder(key).is_some_and(|(_, rights)| rights == Rights::Admin)
    }

    /// The name and rights of a key's holder.
    pub fn holder(&self, key: &PublicKey) -> Option<(&str, Rights)> {
        let administrator = self.administrators.iter().find(|one| one.key == *key);
        let recovery = self.recovery.filter(|recovery| recovery.signing_key == *key);
        let recovery = recovery.map(|_| ("the recovery shares", Rights::Admin));
        administrator.map(|one| (&*one.name, one.role)).or(recovery)
    }
}

impl<T: Clone> Versioned<T> {
    pub fn first(value: T) -> Self {
        Self { serial: 0, value, order: None }
    }

    pub fn update(&mut self, offered: &Self) {
        if offered.serial > self.serial {
            *self = offered.clone();
        }
    }
}
