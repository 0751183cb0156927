//! Reads an administrator's key, and a certificate with its key from one file or two.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use openssl::provider::Provider;
use openssl::x509::X509;
use troika_agent::files;
use troika_operations::site::to_nfc;
use troika_platform::SigningKey;
use troika_platform::chains::build_chain;
use troika_platform::identities::names_of;

use crate::certificate_bundle::{CertificateBundle, normalize_pem};

pub struct PemIdentity {
    pub chain_pem: String,
    pub key_pem: Option<String>,
}

pub fn read(
    certificate: &Path,
    key: Option<&Path>,
    password_file: Option<&Path>,
) -> Result<PemIdentity> {
    let password = read_password(password_file)?;
    let mut bundle = CertificateBundle::default();
    add_file(&mut bundle, certificate, password.as_deref())?;
    if let Some(path) = key {
        bundle.keys.clear();
        add_file(&mut bundle, path, password.as_deref())?;
        ensure!(!bundle.keys.is_empty(), "{} has no private key", path.display());
    }
    let CertificateBundle { keys, certificates } = bundle;
    let first = certificates
        .first()
        .with_context(|| format!("{} has no certificate", certificate.display()))?;
    if keys.is_empty() {
        return Ok(PemIdentity { chain_pem: to_pem(&certificates)?, key_pem: None });
    }
    let matched =
        keys.into_iter().find_map(|key| build_chain(key, &certificates, SystemTime::now()));
    let matched = matched.with_context(|| {
        let own =
            certificates.iter().find(|one| one.subject_alt_names().is_some()).unwrap_or(first);
        format!(
            "the key in {} does not match the certificate for {}",
            key.unwrap_or(certificate).display(),
            names_of(own).join(", ")
        )
    })?;
    let key_pem = String::from_utf8(matched.key.private_key_to_pem_pkcs8()?)?;
    Ok(PemIdentity { chain_pem: to_pem(&matched.chain)?, key_pem: Some(key_pem) })
}

/// Returns the file's first line.
pub fn read_password(path: Option<&Path>) -> Result<Option<String>> {
    let text = path.map(|path| files::parse_text(path, Ok)).transpose()?;
    Ok(text.map(|text| text.lines().next().unwrap_or_default().to_owned()))
}

pub fn parse_signing_key(pem: &str, passphrase: Option<&str>) -> Result<SigningKey> {
    let mut pem = normalize_pem(pem).into_bytes();
    if String::from_utf8_lossy(&pem).contains("ENCRYPTED") {
        let typed = passphrase.context("it has a passphrase; give it with --passphrase-file")?;
        let mut bundle = CertificateBundle::default();
        // The console normalizes a passphrase, but other programs use it as it was typed.
        bundle.add(&pem, Some(&to_nfc(typed))).or_else(|_| bundle.add(&pem, Some(typed)))?;
        pem = bundle.keys.first().context("it has no private key")?.private_key_to_pem_pkcs8()?;
    }
    Ok(SigningKey::from_pem(&pem)?)
}

fn to_pem(certificates: &[X509]) -> Result<String> {
    certificates.iter().map(|one| Ok(String::from_utf8(one.to_pem()?)?)).collect()
}

fn add_file(bundle: &mut CertificateBundle, path: &Path, password: Option<&str>) -> Result<()> {
    // Windows and older tools use ciphers that OpenSSL 3 has only in its legacy provider.
    std::mem::forget(Provider::try_load(None, "legacy", true));
    files::parse_bytes(path, |bytes| bundle.add(bytes, password))
}
