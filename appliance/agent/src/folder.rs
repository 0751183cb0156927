//! A node's folder, held by one agent at a time.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail};
use openssl::pkey::PKey;
use openssl::x509::X509;
use troika_api::Role;
use troika_platform::certificates::{KeyAndChain, Purpose, generate_tls_key, self_signed};
use troika_platform::sealing::Sealed;
use troika_wire::Digest;

use crate::events::History;
use crate::files;
use crate::installer::Permit;
use crate::log_buffer::LogBuffer;

pub const CONSOLE_CERTIFICATE: &str = "console.pem";
pub const CONSOLE_KEY: &str = "console-key.pem";
const HOST_SECRET: &str = "host-secret";
const HOST_SECRET_HEADER: &[u8] = b"TROIKA\x00\x01";
pub const SEALED: &str = "identity.sealed";
pub const REPLICA_SEALED: &str = "replica.sealed";
pub const DATA: &str = "data";

pub struct Folder {
    pub dir: PathBuf,
    pub history: Rc<History>,
    pub logbook: LogBuffer,
    pub permit: Rc<Permit>,
    _lock: File,
}

impl Folder {
    pub fn lock(dir: &Path) -> anyhow::Result<Self> {
        let _lock = files::lock(dir, "`troika node`")?;
        let (history, logbook) = (Rc::new(History::open(dir)?), LogBuffer::default());
        Ok(Self { dir: dir.to_owned(), history, logbook, permit: Rc::default(), _lock })
    }

    pub fn sealed(&self, role: Role) -> anyhow::Result<Option<Sealed>> {
        let Some(path) = self.sealed_path(role) else { return Ok(None) };
        Ok(files::read_if_present(&path)?.map(Sealed))
    }

    pub fn store_sealed(&self, role: Role, Sealed(bytes): &Sealed) -> anyhow::Result<()> {
        let path = self.sealed_path(role).with_context(|| format!("the {role} keeps nothing"))?;
        files::write_atomically(&path, bytes, files::PRIVATE)
    }

    /// Stands in for the processor's key where there is no enclave.
    pub fn sealing_key(&self, role: Role) -> anyhow::Result<[u8; 32]> {
        Ok(Digest::of("sealing", &(self.host_secret()?, role)).0)
    }

    fn sealed_path(&self, role: Role) -> Option<PathBuf> {
        match role {
            Role::Single | Role::Trusted => Some(self.dir.join(SEALED)),
            Role::Replica => Some(self.dir.join(REPLICA_SEALED)),
            Role::Preparation | Role::Confirmation | Role::Broker => None,
        }
    }

    fn host_secret(&self) -> anyhow::Result<[u8; 32]> {
        let path = self.dir.join(HOST_SECRET);
        if let Some(bytes) = files::read_if_present(&path)? {
            let secret =
                bytes.get(HOST_SECRET_HEADER.len()..).and_then(<[u8]>::first_chunk).copied();
            let secret = secret.filter(|secret| host_secret_file(secret) == bytes);
            return secret
                .with_context(|| format!("{} is damaged, or of a newer format", path.display()));
        }
        if self.sealed(Role::Trusted)?.is_some() {
            bail!(
                "{} is missing, and {SEALED} cannot be read without it; or the node was not created in native mode",
                path.display()
            );
        }
        let secret = troika_platform::random()?;
        files::write_atomically(&path, &host_secret_file(&secret), files::PRIVATE)?;
        Ok(secret)
    }

    /// Self-signed if the folder has none. Commands are signed, so nothing rests on it.
    pub fn console_certificate(&self) -> anyhow::Result<KeyAndChain> {
        let Some(chain) = files::read_if_present(&self.dir.join(CONSOLE_CERTIFICATE))? else {
            return Ok(self_signed(
                Purpose::LoopbackServer,
                "Troika console",
                generate_tls_key()?,
            )?);
        };
        let chain = X509::stack_from_pem(&chain).ok().filter(|chain| !chain.is_empty());
        let key = files::read_if_present(&self.dir.join(CONSOLE_KEY))?;
        let key = key.and_then(|pem| PKey::private_key_from_pem_passphrase(&pem, b"").ok());
        Ok(KeyAndChain {
            chain: chain
                .with_context(|| format!("{CONSOLE_CERTIFICATE} has no certificate in PEM"))?,
            key: key.with_context(|| format!("{CONSOLE_KEY} has no unencrypted key in PEM"))?,
        })
    }
}

/// The checksum tells a damaged secret from another machine's.
fn host_secret_file(secret: &[u8; 32]) -> Vec<u8> {
    [HOST_SECRET_HEADER, secret, &Digest::of("host-secret", secret).0].concat()
}

pub fn try_writing(dir: &Path, bytes: usize) -> std::io::Result<()> {
    let mut file = tempfile::tempfile_in(dir)?;
    std::io::copy(&mut std::io::Read::take(std::io::repeat(0), bytes as u64), &mut file)?;
    file.sync_all()
}

/// Makes the names in a node's folder and in its data folder last.
pub fn sync(dir: &Path) -> std::io::Result<()> {
    match File::open(dir.join(DATA)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        data => data?.sync_all()?,
    }
    File::open(dir)?.sync_all()
}
