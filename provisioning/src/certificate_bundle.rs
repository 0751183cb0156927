//! Parses key and certificate files: PEM or DER; PKCS #1, #7, #8, #12 or SEC 1; encrypted or not;
//! in any order.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::pkcs7::Pkcs7;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

#[derive(Default)]
pub struct CertificateBundle {
    pub keys: Vec<PKey<Private>>,
    pub certificates: Vec<X509>,
}

/// Removes the indentation, blank lines and byte order marks that editors and pasting add.
pub fn normalize_pem(text: &str) -> String {
    let text = text.replace(['\u{feff}', '\0'], "").replace("----------", "-----\n-----");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    // An old encrypted key needs the blank line after its headers.
    lines
        .flat_map(|line| [line, if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" }])
        .collect()
}

fn decryption_error<T>(password: Option<&str>) -> Result<T> {
    match password {
        Some(_) => bail!("the password does not open it"),
        None => bail!("it is encrypted; give its password with --password-file"),
    }
}

impl CertificateBundle {
    pub fn add(&mut self, file: &[u8], password: Option<&str>) -> Result<()> {
        // PEM is ASCII, so dropping other bytes and zeros also handles encodings such as UTF-16.
        let ascii = file.iter().filter(|byte| byte.is_ascii()).map(|byte| char::from(*byte));
        let text = normalize_pem(&ascii.collect::<String>());
        let added = if text.contains("-----BEGIN ") {
            text.split("-----BEGIN ").skip(1).try_for_each(|block| self.add_pem(block, password))
        } else {
            let decoded = BASE64_STANDARD.decode(text.replace('\n', ""));
            self.add_der(decoded.as_deref().unwrap_or(file), password)
        };
        troika_platform::clear_openssl_errors();
        added
    }

    fn add_pem(&mut self, block: &str, password: Option<&str>) -> Result<()> {
        let (label, rest) = block.split_once("-----").unwrap_or_default();
        let damaged = || format!("its {} is damaged", label.to_lowercase().escape_debug());
        let (body, _) = rest.split_once("-----END ").with_context(damaged)?;
        if body.contains("DEK-Info:") {
            let pem = format!("-----BEGIN {label}-----{body}-----END {label}-----\n");
            let key = PKey::private_key_from_pem_callback(pem.as_bytes(), |buffer| {
                Ok(copy_password(buffer, password))
            });
            self.keys.push(key.or_else(|_| decryption_error(password))?);
        } else if label.ends_with("CERTIFICATE")
            || label.ends_with("PRIVATE KEY")
            || label.starts_with("PKCS")
        {
            let base64: String = body.split_whitespace().collect();
            let der = BASE64_STANDARD.decode(base64).ok().with_context(damaged)?;
            self.add_der(&der, password)?;
        }
        Ok(())
    }

    fn add_der(&mut self, der: &[u8], password: Option<&str>) -> Result<()> {
        if let Ok(certificate) = X509::from_der(der) {
            self.certificates.push(certificate);
        } else if let Ok(archive) = Pkcs12::from_der(der) {
            let usable = password.filter(|password| !password.contains('\0')).unwrap_or_default();
            let parsed = archive.parse2(usable).or_else(|_| decryption_error(password))?;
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
                Ok(copy_password(buffer, password))
            });
            ensure!(is_encrypted, "it is not a key or certificate, or is damaged");
            self.keys.push(key.or_else(|_| decryption_error(password))?);
        }
        Ok(())
    }
}

fn copy_password(buffer: &mut [u8], password: Option<&str>) -> usize {
    let bytes = password.unwrap_or_default().bytes();
    buffer.iter_mut().zip(bytes).map(|(place, byte)| *place = byte).count()
}
