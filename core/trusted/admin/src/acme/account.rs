//! The cluster's one account. An authority knows an account by its key, so the key is kept for
//! good, and each attempt asks for its URL (RFC 8555, section 7.3.1).

use std::net::IpAddr;

use anyhow::{Context, ensure};
use hyper::Request;
use instant_acme::{Account, AccountCredentials, Key, NewAccount};
use serde::{Deserialize, Serialize};
use troika_api::{Acme, AcmeAccount};
use troika_attest::{AcmeState, WrappingKeys};
use troika_platform::identities::is_dns_name;
use troika_wire::codec::{decode, encode};

use super::during;
use super::transport::Transport;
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

/// What the authority at `directory` said of the key.
#[derive(PartialEq, Serialize, Deserialize)]
struct Registration {
    directory: String,
    url: String,
    caa_identity: Option<String>,
}

impl StoredAccount {
    fn unlock(safe: &WrappingKeys, locked: &[u8]) -> anyhow::Result<Self> {
        if let Ok(plain) = safe.unlock(ACCOUNT, locked) {
            return Ok(decode(&plain)?);
        }
        Self::of_credentials(&safe.unlock(CREDENTIALS, locked)?)
    }

    fn of_credentials(json: &[u8]) -> anyhow::Result<Self> {
        let credentials: AccountCredentials = serde_json::from_slice(json)?;
        Ok(Self { key_pkcs8: key_of(&credentials), registration: None })
    }
}

impl AdminService {
    pub(crate) fn acme_account(&self, state: &AcmeState) -> Option<AcmeAccount> {
        let stored = StoredAccount::unlock(&self.member.secrets.safe(), state.account.as_ref()?);
        let registration = stored.ok()?.registration;
        let Registration { url, caa_identity, .. } =
            registration.filter(|one| one.directory == state.settings.directory)?;
        let issuer = caa_identity.as_deref().unwrap_or(IDENTITY_PLACEHOLDER);
        let names = state.settings.names.iter().filter(|name| name.parse::<IpAddr>().is_err());
        let record = |name| format!("{name}. IN CAA 0 issue \"{issuer}; accounturi={url}\"");
        Some(AcmeAccount { caa_records: names.map(record).collect(), url, caa_identity })
    }

    /// It is stored before any order, so that it outlives a failed one.
    pub(super) async fn open_account(
        &self,
        state: &AcmeState,
        transport: Transport,
    ) -> anyhow::Result<Account> {
        let (Acme { directory, email, .. }, safe) = (&state.settings, self.member.secrets.safe());
        let before = state.account.as_ref().map(|locked| StoredAccount::unlock(&safe, locked));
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
            let locked = safe.lock(ACCOUNT, &encode(&stored))?;
            self.amend(async |bill| {
                during(bill, state.next_attempt)?.account = Some(locked.clone());
                self.log_acme(bill, what.clone());
                Ok(())
            })
            .await?;
        }
        if before.is_some() && (has_changed || state.is_new) {
            let updated = account.update_contacts(&contact).await;
            updated.context("the authority does not take the e-mail address")?;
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

/// The library does not read this part of a directory.
async fn caa_identity(transport: &Transport, directory: &str) -> anyhow::Result<Option<String>> {
    let response = transport.send(Request::get(directory).body(Default::default())?).await?;
    ensure!(response.status().is_success(), "{directory} answers {}", response.status());
    first_caa_identity(response.body()).with_context(|| format!("{directory} is no ACME directory"))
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
    fn credentials_of_level_3_give_their_key_and_not_the_url_that_a_host_relayed() {
        let json = br#"{"id":"https://ca.test/acct/1","key_pkcs8":"AQID","directory":"https://ca.test/dir"}"#;
        let StoredAccount { key_pkcs8, registration } =
            StoredAccount::of_credentials(json).unwrap();
        assert!(key_pkcs8 == [1, 2, 3] && registration.is_none());
    }

    #[test]
    fn only_what_fits_a_caa_record_is_taken_from_an_authority() {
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
