//! A certificate and its key, from one file or two.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};
use openssl::provider::Provider;
use openssl::x509::X509;
use troika_agent::files;
use troika_attest::certificate_bundle::{CertificateBundle, Encrypted};
use troika_platform::chains::arrange;
use troika_platform::identities::names_of;

pub struct Identity {
    pub chain_pem: String,
    pub key_pem: Option<String>,
}

pub fn read(
    certificate: &Path,
    key: Option<&Path>,
    password_file: Option<&Path>,
) -> anyhow::Result<Identity> {
    let password = password_file.map(|path| files::decode_file(path, &read_bytes(path)?));
    let password =
        password.transpose()?.map(|text| text.lines().next().unwrap_or_default().to_owned());
    let mut pile = CertificateBundle::default();
    add_file(&mut pile, certificate, password.as_deref())?;
    if let Some(path) = key {
        pile.keys.clear();
        add_file(&mut pile, path, password.as_deref())?;
        ensure!(!pile.keys.is_empty(), "{} has no private key", path.display());
    }
    let first = pile
        .certificates
        .first()
        .with_context(|| format!("{} has no certificate", certificate.display()))?;
    if pile.keys.is_empty() {
        return Ok(Identity { chain_pem: to_pem(&pile.certificates)?, key_pem: None });
    }
    let matched = pile
        .keys
        .iter()
        .find_map(|key| arrange(key.clone(), &pile.certificates, SystemTime::now()));
    let matched = matched.with_context(|| {
        let own =
            pile.certificates.iter().find(|one| one.subject_alt_names().is_some()).unwrap_or(first);
        format!(
            "the key in {} does not match the certificate for {}",
            key.unwrap_or(certificate).display(),
            names_of(own).join(", ")
        )
    })?;
    let key_pem = String::from_utf8(matched.key.private_key_to_pem_pkcs8()?)?;
    Ok(Identity { chain_pem: to_pem(&matched.chain)?, key_pem: Some(key_pem) })
}

/// In PEM.
pub fn read_certificates(path: &Path) -> anyhow::Result<String> {
    read(path, None, None).map(|identity| identity.chain_pem)
}

fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn to_pem(certificates: &[X509]) -> anyhow::Result<String> {
    certificates.iter().map(|one| Ok(String::from_utf8(one.to_pem()?)?)).collect()
}

fn add_file(
    pile: &mut CertificateBundle,
    path: &Path,
    password: Option<&str>,
) -> anyhow::Result<()> {
    // Windows and older tools encrypt with ciphers that OpenSSL 3 has set aside.
    std::mem::forget(Provider::try_load(None, "legacy", true));
    let added =
        pile.add(&read_bytes(path)?, password).map_err(|error| match error.is::<Encrypted>() {
            true => anyhow!("it is encrypted; give its password with --password-file"),
            false => error,
        });
    added.with_context(|| format!("cannot use {}", path.display()))
}
