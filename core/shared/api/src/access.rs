//! Cluster-wide configuration set by administrators: keys, policy, addresses and ACME.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Policy, PublicKey, SignedCommand};

/// The access configuration, which a node must know even while there is no quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AccessConfig {
    pub administrators: Vec<Administrator>,
    pub recovery: Option<RecoveryConfig>,
    pub policy: Versioned<Policy>,
    pub addresses: Versioned<AddressBook>,
}

/// A value with a serial number. A value with a higher serial replaces it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Versioned{T}"))]
pub struct Versioned<T> {
    pub serial: u64,
    pub value: T,
    /// The command that set the value. Nodes forward it to peers that missed it.
    pub order: Option<SignedCommand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Administrator {
    pub name: String,
    /// Ed25519.
    pub key: PublicKey,
    pub role: AdminRights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum AdminRights {
    ReadOnly,
    Admin,
}

/// The public keys derived from the recovery shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RecoveryConfig {
    /// Ed25519. It has an administrator's rights.
    pub signing_key: PublicKey,
    /// X25519.
    pub backup_key: PublicKey,
    pub threshold: u8,
    pub shares: u8,
}

/// Node addresses, by node key.
pub type AddressBook = BTreeMap<PublicKey, Addresses>;

/// A node's addresses as seen from outside any NAT.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Addresses {
    /// `host:port`.
    pub peer: String,
    /// The agent's URL.
    pub console: String,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum KeyOrigin {
    Imported,
    /// The cluster generated the key for a certificate request.
    Requested,
    Acme,
}

/// ACME settings. By setting them, an administrator accepts the authority's terms of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Acme {
    pub directory: String,
    pub names: Vec<String>,
    pub email: Option<String>,
    /// In PEM: the CA of the directory's HTTPS endpoint, if browsers do not trust it.
    pub server_ca: Option<String>,
    /// In PEM: the roots that a certificate must chain to, instead of the browsers' roots.
    pub roots: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AcmeCommand {
    #[serde(flatten)]
    pub settings: Acme,
    /// Proceed even if `names` omits a name of the current certificate.
    #[serde(default)]
    pub force: bool,
    /// Discards the account's key, for an account that the authority has closed.
    #[serde(default)]
    pub new_account: bool,
}

/// The cluster's account with its ACME certificate authority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AcmeAccount {
    pub url: String,
    /// The authority's name in CAA records. If it publishes none, the records have a placeholder.
    pub caa_identity: Option<String>,
    /// For each DNS name, the line of a zone file that lets only this account get a certificate (RFC 8657).
    pub caa_records: Vec<String>,
}

impl AccessConfig {
    pub fn may_change(&self, key: &PublicKey) -> bool {
        self.holder(key).is_some_and(|(_, rights)| rights == AdminRights::Admin)
    }

    /// The name and rights of a key's holder.
    pub fn holder(&self, key: &PublicKey) -> Option<(&str, AdminRights)> {
        let administrator = self.administrators.iter().find(|one| one.key == *key);
        let recovery = self.recovery.filter(|recovery| recovery.signing_key == *key);
        let recovery = recovery.map(|_| ("the recovery shares", AdminRights::Admin));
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
