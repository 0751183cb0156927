//! The operator's credentials: the administrator's key, the development CA's key and the owner's
//! token. No node receives any of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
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
        let file = |name: &str, mode| KeyFile { path: dir.join(name), mode, is_new };
        let administrator = file(ADMINISTRATOR_KEY, PRIVATE)
            .load(|| Ok(SigningKey::generate()?.to_pem()?), |pem| Ok(SigningKey::from_pem(pem)?))?;
        let ca_key = file("ca-key.pem", PRIVATE).load(
            || Ok(generate_tls_key()?.private_key_to_pem_pkcs8()?),
            |pem| {
                PKey::private_key_from_pem_passphrase(pem, b"").ok().context("it has no key in PEM")
            },
        )?;
        let ca_file = file("ca.pem", PUBLIC);
        // Browsers confuse two CAs that have the same name.
        let name = format!("Troika development CA {}", hex::encode(random::<4>()?));
        let ca = ca_file.load(
            || {
                Ok(issue(CertificatePurpose::LoopbackAuthority, &name, &ca_key, &ca_key, None)?
                    .to_pem()?)
            },
            |pem| X509::from_pem(pem).ok().context("it has no certificate in PEM"),
        )?;
        let token = file(TOKEN, PRIVATE).load(|| Ok(new_token()?.into()), parse_token)?;
        Ok(Self { administrator, token, ca_path: ca_file.path, ca, ca_key })
    }

    /// Issues a certificate for `localhost`, in PEM.
    pub fn certify(&self, name: &str, key: &PKeyRef<impl HasPublic>) -> Result<String> {
        let certificate =
            issue(CertificatePurpose::LoopbackServer, name, key, &self.ca_key, Some(&self.ca))?;
        Ok(String::from_utf8(certificate.to_pem()?)?)
    }
}

pub fn new_token() -> Result<String> {
    Ok(hex::encode(random::<32>()?))
}

fn parse_token(bytes: &[u8]) -> Result<String> {
    let token = files::decode_text(bytes)?.trim().to_owned();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then_some(token).context("a token is one word of printable ASCII")
}

struct KeyFile {
    path: PathBuf,
    mode: u32,
    is_new: bool,
}

impl KeyFile {
    fn load<T>(
        &self,
        make: impl FnOnce() -> Result<Vec<u8>>,
        parse: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let bytes = match files::read_if_present(&self.path)? {
            Some(bytes) => bytes,
            None if self.is_new => {
                let bytes = make()?;
                files::write_atomically(&self.path, &bytes, self.mode)?;
                bytes
            }
            None => anyhow::bail!("{} is missing", self.path.display()),
        };
        parse(&bytes).with_context(|| format!("cannot use {}", self.path.display()))
    }
}
