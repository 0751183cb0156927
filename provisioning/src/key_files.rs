//! Keys and certificates in the forms that people have: PEM or DER; PKCS #1, #7, #8, #12 or SEC 1;
//! encrypted or not; in one file or two, in any order.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::pkcs7::Pkcs7;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::provider::Provider;
use openssl::x509::X509;
use troika_agent::files;
use troika_platform::identities::{arrange, names_of};

pub struct Identity {
    pub chain_pem: String,
    pub key_pem: Option<String>,
}

#[derive(Default)]
struct Pile {
    keys: Vec<PKey<Private>>,
    certificates: Vec<X509>,
}

pub fn read(
    certificate: &Path,
    key: Option<&Path>,
    password_file: Option<&Path>,
) -> anyhow::Result<Identity> {
    let password = password_file.map(read_bytes).transpose()?;
    let password = password
        .map(|bytes| files::decode_text(&bytes).lines().next().unwrap_or_default().to_owned());
    let mut pile = Pile::default();
    pile.add_file(certificate, password.as_deref())?;
    if let Some(path) = key {
        pile.keys.clear();
        pile.add_file(path, password.as_deref())?;
        ensure!(!pile.keys.is_empty(), "{} has no private key", path.display());
    }
    let first = pile
        .certificates
        .first()
        .with_context(|| format!("{} has no certificate", certificate.display()))?;
    if pile.keys.is_empty() {
        return Ok(Identity { chain_pem: to_pem(&pile.certificates)?, key_pem: None });
    }
    let matched = pile.keys.iter().find_map(|key| arrange(key.clone(), pile.certificates.clone()));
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

/// PEM without the indentation, blank lines and marks that editors and pasting add.
pub fn tidy(bytes: &[u8]) -> String {
    let text = files::decode_text(bytes)
        .replace(['\u{feff}', '\0'], "")
        .replace("----------", "-----\n-----");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    // An old encrypted key needs the blank line after its headers.
    lines
        .flat_map(|line| [line, if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" }])
        .collect()
}

fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn to_pem(certificates: &[X509]) -> anyhow::Result<String> {
    certificates.iter().map(|one| Ok(String::from_utf8(one.to_pem()?)?)).collect()
}

fn undecrypted<T>(password: Option<&str>) -> anyhow::Result<T> {
    match password {
        Some(_) => bail!("the password does not open it"),
        None => bail!("it is encrypted; give its password with --password-file"),
    }
}

impl Pile {
    fn add_file(&mut self, path: &Path, password: Option<&str>) -> anyhow::Result<()> {
        // Windows and older tools encrypt with ciphers that OpenSSL 3 has set aside.
        std::mem::forget(Provider::try_load(None, "legacy", true));
        let bytes = read_bytes(path)?;
        let text = tidy(&bytes);
        let added = match text.contains("-----BEGIN ") {
            true => text
                .split("-----BEGIN ")
                .skip(1)
                .try_for_each(|block| self.add_pem(block, password)),
            false => self.add_der(
                &BASE64_STANDARD.decode(text.replace('\n', "")).unwrap_or(bytes),
                password,
            ),
        };
        drop(openssl::error::ErrorStack::get());
        added.with_context(|| format!("cannot use {}", path.display()))
    }

    fn add_pem(&mut self, block: &str, password: Option<&str>) -> anyhow::Result<()> {
        let (label, rest) = block.split_once("-----").unwrap_or_default();
        let damaged = || format!("its {} is damaged", label.to_lowercase().escape_debug());
        let (body, _) = rest.split_once("-----END ").with_context(damaged)?;
        if body.contains("DEK-Info:") {
            let pem = format!("-----BEGIN {label}-----{body}-----END {label}-----\n");
            let key = PKey::private_key_from_pem_callback(pem.as_bytes(), |buffer| {
                Ok(fill(buffer, password))
            });
            self.keys.push(key.or_else(|_| undecrypted(password))?);
        } else if label.ends_with("CERTIFICATE")
            || label.ends_with("PRIVATE KEY")
            || label.starts_with("PKCS")
        {
            let der = BASE64_STANDARD
                .decode(body.split_whitespace().collect::<String>())
                .ok()
                .with_context(damaged)?;
            self.add_der(&der, password)?;
        }
        Ok(())
    }

    fn add_der(&mut self, der: &[u8], password: Option<&str>) -> anyhow::Result<()> {
        if let Ok(certificate) = X509::from_der(der) {
            self.certificates.push(certificate);
        } else if let Ok(archive) = Pkcs12::from_der(der) {
            let usable = password.filter(|password| !password.contains('\0')).unwrap_or_default();
            let parsed = archive.parse2(usable).or_else(|_| undecrypted(password))?;
            self.keys.extend(parsed.pkey);
            self.certificates
                .extend(parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten()));
        } else if let Ok(bundle) = Pkcs7::from_der(der) {
            let listed = bundle.signed().and_then(|signed| signed.certificates());
            self.certificates.extend(listed.into_iter().flatten().map(ToOwned::to_owned));
        } else if let Ok(key) = PKey::private_key_from_der(der) {
            self.keys.push(key);
        } else {
            let mut is_encrypted = false;
            let key = PKey::private_key_from_pkcs8_callback(der, |buffer| {
                is_encrypted = true;
                Ok(fill(buffer, password))
            });
            ensure!(is_encrypted, "it is no key or certificate, or is damaged");
            self.keys.push(key.or_else(|_| undecrypted(password))?);
        }
        Ok(())
    }
}

fn fill(buffer: &mut [u8], password: Option<&str>) -> usize {
    buffer
        .iter_mut()
        .zip(password.unwrap_or_default().bytes())
        .map(|(place, byte)| *place = byte)
        .count()
}
