//! Opens the cluster's account with an ACME CA. Each attempt looks up the account URL by the
//! account's key (RFC 8555, section 7.3.1).

use anyhow::{Context, ensure};
use hyper::Request;
use instant_acme::{Account, Key, NewAccount};
use troika_api::Acme;
use troika_attest::AcmeState;
use troika_platform::identities::is_dns_name;
use troika_wire::codec::encode;

use super::transport::AcmeTransport;
use crate::AdminDriver;
use crate::acme::AcmeProgress;
use crate::acme::account::{ACCOUNT, Registration, StoredAccount, key_of};

const URL_BYTES_MAX: usize = 1024;

impl AdminDriver {
    /// Stores the account before any ACME order is placed, so that it survives a failed order.
    pub(super) async fn open_account(
        &self,
        state: &AcmeState,
        transport: AcmeTransport,
    ) -> anyhow::Result<Account> {
        let Acme { directory, email, .. } = &state.settings;
        let keys = self.member.secrets.wrapping_keys();
        let before =
            state.account.as_ref().map(|it| StoredAccount::decrypt(&keys, it)).transpose()?;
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

        let registration =
            Registration { directory: directory.clone(), url: url.clone(), caa_identity };
        let stored =
            StoredAccount { key_pkcs8: key_of(&credentials), registration: Some(registration) };
        let has_changed = before.as_ref() != Some(&stored);
        if has_changed {
            let wrapped = keys.wrap(ACCOUNT, &encode(&stored))?;
            self.store_progress(state, AcmeProgress::Account { url, wrapped }).await?;
        }
        if before.is_some() && (has_changed || state.is_new) {
            let updated = account.update_contacts(&contact).await;
            updated.context("the authority rejected the e-mail address")?;
        }
        Ok(account)
    }
}

fn fits_caa_record(url: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b";\"\\".contains(&byte);
    url.len() <= URL_BYTES_MAX && url.bytes().all(is_plain)
}

/// Fetches the CA's CAA identity, which the ACME library does not read from the directory.
async fn caa_identity(client: &AcmeTransport, directory: &str) -> anyhow::Result<Option<String>> {
    let response = client.send(Request::get(directory).body(Default::default())?).await?;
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
