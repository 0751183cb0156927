//! The cluster's ACME account. A CA identifies an account by its key, so the key is kept
//! permanently.

use std::net::IpAddr;

use instant_acme::AccountCredentials;
use serde::{Deserialize, Serialize};
use troika_api::AcmeAccount;
use troika_attest::{AcmeState, WrappingKeys};
use troika_wire::codec::decode;

use crate::AdminService;

pub const ACCOUNT: &str = "/acme-registration";
/// Level 3 kept the library's credentials under this label, with a URL that a host had relayed.
const CREDENTIALS: &str = "/acme-account";
const IDENTITY_PLACEHOLDER: &str = "AUTHORITY-DOMAIN";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredAccount {
    pub key_pkcs8: Vec<u8>,
    pub registration: Option<Registration>,
}

/// The registration that the CA at `directory` returned for the key.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub directory: String,
    pub url: String,
    pub caa_identity: Option<String>,
}

impl StoredAccount {
    pub fn decrypt(wrapping_keys: &WrappingKeys, wrapped: &[u8]) -> anyhow::Result<Self> {
        if let Ok(plain) = wrapping_keys.unwrap(ACCOUNT, wrapped) {
            return Ok(decode(&plain)?);
        }
        Self::from_credentials(&wrapping_keys.unwrap(CREDENTIALS, wrapped)?)
    }

    fn from_credentials(json: &[u8]) -> anyhow::Result<Self> {
        let credentials: AccountCredentials = serde_json::from_slice(json)?;
        Ok(Self { key_pkcs8: key_of(&credentials), registration: None })
    }
}

impl AdminService {
    pub fn acme_account(&self, state: &AcmeState) -> Option<AcmeAccount> {
        let (keys, wrapped) = (self.wrapping_keys(), state.account.as_ref()?);
        let registration = StoredAccount::decrypt(&keys, wrapped).ok()?.registration;
        let Registration { url, caa_identity, .. } =
            registration.filter(|one| one.directory == state.settings.directory)?;
        let issuer = caa_identity.as_deref().unwrap_or(IDENTITY_PLACEHOLDER);
        let names = state.settings.names.iter().filter(|name| name.parse::<IpAddr>().is_err());
        let record = |name| format!("{name}. IN CAA 0 issue \"{issuer}; accounturi={url}\"");
        Some(AcmeAccount { caa_records: names.map(record).collect(), url, caa_identity })
    }
}

pub fn key_of(credentials: &AccountCredentials) -> Vec<u8> {
    credentials.private_key().secret_pkcs8_der().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn level_3_credentials_keep_the_key_and_drop_the_relayed_url() {
        let json = br#"{"id":"https://ca.test/acct/1","key_pkcs8":"AQID","directory":"https://ca.test/dir"}"#;
        let StoredAccount { key_pkcs8, registration } =
            StoredAccount::from_credentials(json).unwrap();
        assert!(key_pkcs8 == [1, 2, 3] && registration.is_none());
    }
}
