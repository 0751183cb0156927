//! The cluster's ACME account. A CA identifies an account by its key, so the key is kept
//! permanently, and each attempt looks up the account URL (RFC 8555, section 7.3.1).

use std::net::IpAddr;

use anyhow::{Context, ensure};
use hyper::Request;
use instant_acme::{Account, AccountCredentials, Key, NewAccount};
use serde::{Deserialize, Serialize};
use troika_api::{Acme, AcmeAccount};
use troika_attest::{AcmeState, WrappingKeys};
use troika_platform::identities::is_dns_name;
use troika_wire::codec::{decode, encode};

use super::current_attempt;
use super::transport::AcmeTransport;
use crate::AdminService;

const ACCOUNT: &str = "/acme-registration";
/// Level 3 kept the library's credentials under this label, with a URL that a host had relayed.
const CREDENTIALS: &str = "/acme-account";
const URL_BYTES_MAX: usize = 1024;
const IDENTITY_PLACEHOLDER: &str = "AUTHORITY-DOMAIN";

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredAccount {
    key_pkcs8: Vec<u8>,
    registration: Option<Registration>,
}

/// The registration that the CA at `directory` returned for the key.
#[derive(PartialEq, Serialize, Deserialize)]
struct Registration {
    directory: String,
    url: String,
    caa_identity: Option<String>,
}

impl StoredAccount {
    fn decrypt(wrapping_keys: &WrappingKeys, wrapped: &[u8]) -> anyhow::Result<Self> {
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
    pub(crate) fn acme_account(&self, state: &AcmeState) -> Option<AcmeAccount> {
        let stored =
            StoredAccount::decrypt(&self.member.secrets.wrapping_keys(), state.account.as_ref()?);
        let registration = stored.ok()?.registration;
        let Registration { url, caa_identity, .. } =
            registration.filter(|one| one.directory == state.settings.directory)?;
        let issuer = caa_identity.as_deref().unwrap_or(IDENTITY_PLACEHOLDER);
        let names = state.settings.names.iter().filter(|name| name.parse::<IpAddr>().is_err());
        let record = |name| format!("{name}. IN CAA 0 issue \"{issuer}; accounturi={url}\"");
        Some(AcmeAccount { caa_records: names.map(record).collect(), url, caa_identity })
    }

    /// Stores the account before any ACME order is placed, so that it survives a failed order.
    pub(super) async fn open_account(
        &self,
        state: &AcmeState,
        transport: AcmeTransport,
    ) -> anyhow::Result<Account> {
        let (Acme { directory, email, .. }, wrapping_keys) =
            (&state.settings, self.member.secrets.wrapping_keys());
        let before =
            state.account.as_ref().map(|wrapped| StoredAccount::decrypt(&wrapping_keys, wrapped));
        let before = before.transpose()?;
        let contact = email.as_ref().map(|email| format!("mailto:{email}"));
        let contact: Vec<&str> = contact.as_deref().into_iter().collect();

        let caa_identity = caa_identity(&transport, directory).await?;
        let builder = Account::builder_with_http(Box::new(transport));
        let (account, credentials) = match &before {
            Some(StoredAccount { key_pkcs8, .. }) => {
                let key = Key::from_pkcs8_der(key_pkcs8.as_slice().into())?;
                let der = key_pkcs8.clone().try_into().map_err(anyhow::Error::msg)?;
                builder.create_from_key((key, der), directory.clone()).await?
            }
            None => {
                let new = NewAccount {
                    contact: &contact,
                    terms_of_service_agreed: true,
                    only_return_existing: false,
                };
                builder.create(&new, directory.clone(), None).await?
            }
        };
        let url = account.id().to_owned();
        ensure!(fits_caa_record(&url), "the authority gives an unusable URL for the account");

        let what = format!("registered the account {url}");
        let stored = StoredAccount {
            key_pkcs8: key_of(&credentials),
            registration: Some(Registration { directory: directory.clone(), url, caa_identity }),
        };
        let has_changed = before.as_ref() != Some(&stored);
        if has_changed {
            let wrapped = wrapping_keys.wrap(ACCOUNT, &encode(&stored))?;
            self.update_config(async |draft| {
                current_attempt(draft, state.next_attempt)?.account = Some(wrapped.clone());
                self.log_acme(draft, what.clone());
                Ok(())
            })
            .await?;
        }
        if before.is_some() && (has_changed || state.is_new) {
            let updated = account.update_contacts(&contact).await;
            updated.context("the authority rejected the e-mail address")?;
        }
        Ok(account)
    }
}

fn key_of(credentials: &AccountCredentials) -> Vec<u8> {
    credentials.private_key().secret_pkcs8_der().to_vec()
}

fn fits_caa_record(url: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b";\"\\".contains(&byte);
    url.len() <= URL_BYTES_MAX && url.bytes().all(is_plain)
}

/// Fetches the CA's CAA identity, which the ACME library does not read from the directory.
async fn caa_identity(
    transport: &AcmeTransport,
    directory: &str,
) -> anyhow::Result<Option<String>> {
    let response = transport.send(Request::get(directory).body(Default::default())?).await?;
    ensure!(response.status().is_success(), "{directory} answers {}", response.status());
    first_caa_identity(response.body())
        .with_context(|| format!("{directory} is not an ACME directory"))
}

fn first_caa_identity(directory: &[u8]) -> serde_json::Result<Option<String>> {
    let directory: serde_json::Value = serde_json::from_slice(directory)?;
    let first = directory["meta"]["caaIdentities"][0].as_str();
    Ok(first.filter(|name| is_dns_name(name)).map(str::to_owned))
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

    #[test]
    fn values_that_do_not_fit_a_caa_record_are_rejected() {
        let identity = |meta: &str| first_caa_identity(format!("{{{meta}}}").as_bytes()).unwrap();
        assert_eq!(identity(r#""meta":{"caaIdentities":["ca.test"]}"#).as_deref(), Some("ca.test"));
        assert_eq!(identity(r#""meta":{"caaIdentities":["ca.test; a=b"]}"#), None);
        assert_eq!(identity(""), None);
        assert!(fits_caa_record("https://ca.test/acct/1"));
        assert!(
            !fits_caa_record("https://ca.test/1;a=b") && !fits_caa_record("https://ca.test/\"")
        );
    }
}
