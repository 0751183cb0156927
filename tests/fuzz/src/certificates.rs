//! Fuzzes every step of importing a key and its certificates in PEM.

use std::time::SystemTime;

use openssl::error::ErrorStack;
use troika_api::KeyOrigin;
use troika_attest::certificate::{check_usable_at, summary};
use troika_attest::identity_from_pem;
use troika_https::HostCertificates;
use troika_platform::certificates::{self, CertificatePurpose, generate_tls_key};

pub fn run(bytes: &[u8]) -> bool {
    let Ok(identity) = identity_from_pem(bytes) else { return false };
    assert!(identity.chain[0].public_key().is_ok_and(|key| key.public_eq(&identity.key)));
    // A forced import continues even if the first check fails.
    let is_usable = check_usable_at(&identity, SystemTime::now()).is_ok();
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
        let chain = [root.to_pem()?, own.to_pem()?].concat();
        Ok(vec![
            [key.private_key_to_pem_pkcs8()?, chain.clone()].concat(),
            [chain, key.ec_key()?.private_key_to_pem()?].concat(),
        ])
    };
    encode().expect("they are encoded")
}
