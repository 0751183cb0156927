//! Fuzzes every step of importing files of keys and certificates.

use std::time::SystemTime;

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::stack::Stack;
use openssl::symm::Cipher;
use troika_api::KeyOrigin;
use troika_attest::certificate::{check_usable_at, summary};
use troika_attest::certificate_bundle::CertificateBundle;
use troika_https::HostCertificates;
use troika_platform::certificates::{self, CertificatePurpose, generate_tls_key};
use troika_platform::chains::build_chain;

const PASSWORD: &str = "password";
/// Separates the files of one import.
const SEPARATOR: &[u8] = b"\n==\n";

pub fn run(mut bytes: &[u8]) -> bool {
    let (mut certificate_bundle, now) = (CertificateBundle::default(), SystemTime::now());
    while !bytes.is_empty() {
        let end = memchr::memmem::find(bytes, SEPARATOR).unwrap_or(bytes.len());
        if certificate_bundle.add(&bytes[..end], Some(PASSWORD)).is_err() {
            return false;
        }
        bytes = bytes.get(end + SEPARATOR.len()..).unwrap_or_default();
    }
    let CertificateBundle { keys, certificates } = certificate_bundle;
    let Some(identity) = keys.into_iter().find_map(|key| build_chain(key, &certificates, now))
    else {
        return false;
    };
    assert!(identity.chain[0].public_key().is_ok_and(|key| key.public_eq(&identity.key)));
    // A forced import continues even if the first check fails.
    let is_usable = check_usable_at(&identity, now).is_ok();
    let is_served = HostCertificates::check(&identity).is_ok();
    is_usable & is_served & summary(&identity.chain[0], KeyOrigin::Imported).is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let key = || generate_tls_key().expect("there is randomness");
    let root = certificates::self_signed(CertificatePurpose::LoopbackAuthority, "root", key());
    let (root, key) = (root.expect("it is issued"), key());
    let (signer, root) = (root.key, root.chain[0].clone());
    let own = certificates::issue(
        CertificatePurpose::LoopbackServer,
        "localhost",
        &key,
        &signer,
        Some(&root),
    );
    let own = own.expect("it is issued");
    let encode = || -> Result<Vec<Vec<u8>>, ErrorStack> {
        let (cipher, password) = (Cipher::aes_128_cbc(), PASSWORD.as_bytes());
        let (chain, mut issuers) = ([root.to_pem()?, own.to_pem()?].concat(), Stack::new()?);
        issuers.push(root.clone())?;
        let mut archive = Pkcs12::builder();
        archive.pkey(&key).cert(&own).ca(issuers).key_iter(1).mac_iter(1);
        Ok(vec![
            [key.private_key_to_pem_pkcs8()?, chain.clone()].concat(),
            [key.ec_key()?.private_key_to_pem_passphrase(cipher, password)?, chain].concat(),
            [key.private_key_to_der()?, own.to_der()?, root.to_der()?].join(SEPARATOR),
            [key.private_key_to_pkcs8_passphrase(cipher, password)?, own.to_der()?].join(SEPARATOR),
            archive.build2(PASSWORD)?.to_der()?,
        ])
    };
    encode().expect("they are encoded")
}
