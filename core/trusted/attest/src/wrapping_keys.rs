//! TLS and ACME keys in the replicated state. Only a trusted part can read them.

use std::time::SystemTime;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use troika_platform::certificates::KeyAndChain;
use troika_platform::chains::arrange;
use troika_platform::{Error::Unsealable, cipher};

use crate::Error;

/// It has a key for each term, the latest last.
#[derive(Clone)]
pub struct WrappingKeys(pub(crate) Vec<[u8; 32]>);

impl WrappingKeys {
    /// `label` ties it to its use.
    pub fn lock(&self, label: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(cipher::encrypt(self.0.last().ok_or(Unsealable)?, label.as_bytes(), plain)?)
    }

    pub fn unlock(&self, label: &str, locked: &[u8]) -> Result<Vec<u8>, Error> {
        let opened =
            self.0.iter().rev().find_map(|key| cipher::decrypt(key, label.as_bytes(), locked));
        Ok(opened.ok_or(Unsealable)?)
    }

    pub fn lock_identity(&self, label: &str, identity: &KeyAndChain) -> Result<Vec<u8>, Error> {
        self.lock(label, &identity.to_pem()?)
    }

    /// With the chain as it was locked, whatever the time is now.
    pub fn unlock_identity(&self, label: &str, locked: &[u8]) -> Result<KeyAndChain, Error> {
        let (key, chain) = parse(&self.unlock(label, locked)?)?;
        if chain.is_empty() { Err(Error::KeyNotCertified) } else { Ok(KeyAndChain { key, chain }) }
    }
}

/// `pem` has the key and the certificates, in any order.
pub fn identity_from_pem(pem: &[u8]) -> Result<KeyAndChain, Error> {
    let (key, pile) = parse(pem)?;
    arrange(key, &pile, SystemTime::now()).ok_or(Error::KeyNotCertified)
}

fn parse(pem: &[u8]) -> Result<(PKey<Private>, Vec<X509>), Error> {
    let key = PKey::private_key_from_pem_passphrase(pem, b"").map_err(|_| Error::NoKey)?;
    Ok((key, X509::stack_from_pem(pem).unwrap_or_default()))
}
