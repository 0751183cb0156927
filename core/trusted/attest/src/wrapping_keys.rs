//! Encrypts the TLS and ACME keys in the replicated state, so that only trusted compartments can
//! read them.

use std::time::SystemTime;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use troika_platform::PlatformError::DamagedSeal;
use troika_platform::certificates::KeyAndChain;
use troika_platform::chains::build_chain;
use troika_platform::cipher;

use crate::{AttestError, Result};

/// One key for each term, the latest last.
#[derive(Clone)]
pub struct WrappingKeys(pub(crate) Vec<[u8; 32]>);

impl WrappingKeys {
    /// `label` binds the ciphertext to its purpose.
    pub fn wrap(&self, label: &str, plain: &[u8]) -> Result<Vec<u8>> {
        Ok(cipher::encrypt(self.0.last().ok_or(DamagedSeal)?, label.as_bytes(), plain)?)
    }

    pub fn unwrap(&self, label: &str, wrapped: &[u8]) -> Result<Vec<u8>> {
        let opened =
            self.0.iter().rev().find_map(|key| cipher::decrypt(key, label.as_bytes(), wrapped));
        Ok(opened.ok_or(DamagedSeal)?)
    }

    pub fn wrap_identity(&self, label: &str, identity: &KeyAndChain) -> Result<Vec<u8>> {
        self.wrap(label, &identity.to_pem()?)
    }

    /// Returns the chain as it was wrapped, without checking its dates.
    pub fn unwrap_identity(&self, label: &str, wrapped: &[u8]) -> Result<KeyAndChain> {
        let (key, chain) = parse(&self.unwrap(label, wrapped)?)?;
        chain.first().ok_or(AttestError::KeyNotCertified)?;
        Ok(KeyAndChain { key, chain })
    }
}

/// `pem` has the key and the certificates, in any order.
pub fn identity_from_pem(pem: &[u8]) -> Result<KeyAndChain> {
    let (key, certificates) = parse(pem)?;
    build_chain(key, &certificates, SystemTime::now()).ok_or(AttestError::KeyNotCertified)
}

/// Rejects an encrypted key without trying it, because it can demand hours of key stretching.
pub fn key_from_pem(pem: &[u8]) -> Result<PKey<Private>> {
    if String::from_utf8_lossy(pem).contains("ENCRYPTED") {
        return Err(AttestError::NoKey);
    }
    PKey::private_key_from_pem_passphrase(pem, b"").map_err(|_| AttestError::NoKey)
}

fn parse(pem: &[u8]) -> Result<(PKey<Private>, Vec<X509>)> {
    Ok((key_from_pem(pem)?, X509::stack_from_pem(pem).unwrap_or_default()))
}
