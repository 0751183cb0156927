//! The operator's credentials: the administrator's key, the development CA's key and the owner's
//! token. No node receives any of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use openssl::pkey::{HasPublic, PKey, PKeyRef, Private};
use openssl::x509::X509;
use troika_agent::files::{self, PRIVATE, PUBLIC};
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, issue};
use troika_platform::{SigningKey, random};

pub const TOKEN: &str = "token";
pub const ADMINISTRATOR_KEY: &str = "administrator-key.pem";

pub struct OperatorKeys {
    pub administrator: SigningKey,
    pub token: String,
    pub ca_path: PathBuf,
    ca: X509,
    ca_key: PKey<Private>,
}

impl OperatorKeys {
    /// Creates the files only for a new cluster. For an existing cluster, a missing file is an
    /// error.
    pub fn open(dir: &Path, is_new: bool) -> Result<Self> {
        let ensure_file = |name: &str, mode, generate: &dyn Fn() -> Result<Vec<u8>>| {
            let path = dir.join(name);
            if files::read_if_present(&path)?.is_none() {
                ensure!(is_new, "{} is missing", path.display());
                files::write_atomically(&path, &generate()?, mode)?;
            }
            Ok(path)
        };
        let path =
            ensure_file(ADMINISTRATOR_KEY, PRIVATE, &|| Ok(SigningKey::generate()?.to_pem()?))?;
        let administrator = files::parse_bytes(&path, |pem| Ok(SigningKey::from_pem(pem)?))?;

        let path = ensure_file("ca-key.pem", PRIVATE, &|| {
            Ok(generate_tls_key()?.private_key_to_pem_pkcs8()?)
        })?;
        let ca_key = files::parse_bytes(&path, |pem| {
            PKey::private_key_from_pem_passphrase(pem, b"").ok().context("it has no key in PEM")
        })?;

        let ca_path = ensure_file("ca.pem", PUBLIC, &|| {
            // Browsers confuse two CAs that have the same name.
            let name = format!("Troika development CA {}", hex::encode(random::<4>()?));
            let ca = issue(CertificatePurpose::LoopbackAuthority, &name, &ca_key, &ca_key, None)?;
            Ok(ca.to_pem()?)
        })?;
        let ca = files::parse_bytes(&ca_path, |pem| {
            X509::from_pem(pem).ok().context("it has no certificate in PEM")
        })?;

        let path = ensure_file(TOKEN, PRIVATE, &|| Ok(new_token()?.into()))?;
        let token = files::parse_text(&path, parse_token)?;
        Ok(Self { administrator, token, ca_path, ca, ca_key })
    }

    /// Issues a certificate for `localhost`, in PEM.
    pub fn certify(&self, name: &str, key: &PKeyRef<impl HasPublic>) -> Result<String> {
        let certificate =
            issue(CertificatePurpose::LocalhostServer, name, key, &self.ca_key, Some(&self.ca))?;
        Ok(String::from_utf8(certificate.to_pem()?)?)
    }
}

pub fn new_token() -> Result<String> {
    Ok(hex::encode(random::<32>()?))
}

fn parse_token(text: String) -> Result<String> {
    let token = text.trim().to_owned();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then_some(token).context("a token is one word of printable ASCII")
}
