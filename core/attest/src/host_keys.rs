//! The TLS key of a host name. Troxy checks and seals it, and replicas store only the ciphertext.

use openssl::asn1::Asn1Time;
use openssl::pkey::PKey;
use openssl::x509::X509;
use troika_platform::certificates::KeyAndChain;
use troika_platform::{Error::Unsealable, cipher};
use troika_wire::MacKey;

use crate::Error;

pub struct HostKeys([u8; 32]);

impl HostKeys {
    pub fn new(cluster_key: &MacKey) -> Self {
        Self(cluster_key.derive("host-keys").tag("key").0)
    }

    /// `pem` has the key and the certificates, in any order.
    pub fn seal(&self, host: &str, pem: &[u8]) -> Result<(KeyAndChain, Vec<u8>), Error> {
        let identity = parse(pem)?;
        let own = &identity.chain[0];
        let names = own.subject_alt_names().into_iter().flatten();
        let names: Vec<String> =
            names.filter_map(|name| name.dnsname().map(str::to_ascii_lowercase)).collect();
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        if !names.iter().any(|name| name == host || Some(name) == wildcard.as_ref()) {
            return Err(Error::OtherNames(names));
        }
        let now = Asn1Time::days_from_now(0)?;
        if own.not_after() < now {
            return Err(Error::Expired { at: own.not_after().to_string(), now: now.to_string() });
        }
        Ok((identity, cipher::encrypt(&self.0, host.as_bytes(), pem)?))
    }

    pub fn open(&self, host: &str, sealed: &[u8]) -> Result<KeyAndChain, Error> {
        parse(&cipher::decrypt(&self.0, host.as_bytes(), sealed).ok_or(Unsealable)?)
    }
}

fn parse(pem: &[u8]) -> Result<KeyAndChain, Error> {
    let key = PKey::private_key_from_pem_passphrase(pem, b"").map_err(|_| Error::NoKey)?;
    let mut chain = X509::stack_from_pem(pem).unwrap_or_default();
    let is_own = |one: &X509| one.public_key().is_ok_and(|public| public.public_eq(&key));
    let own = chain.iter().position(is_own).ok_or(Error::KeyNotCertified)?;
    chain[..=own].rotate_right(1);
    Ok(KeyAndChain { key, chain })
}
