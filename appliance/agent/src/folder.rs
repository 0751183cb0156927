//! A node's folder, locked by one agent at a time.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use openssl::pkey::PKey;
use openssl::x509::X509;
use troika_api::CompartmentRole;
use troika_platform::certificates::{
    CertificatePurpose, KeyAndChain, generate_tls_key, self_signed,
};
use troika_platform::sealing::Sealed;
use troika_wire::Digest;

use crate::events::EventLog;
use crate::files;
use crate::installer::UpdatePermit;
use crate::log_buffer::LogBuffer;

pub const CONSOLE_CERTIFICATE: &str = "console.pem";
pub const CONSOLE_KEY: &str = "console-key.pem";
const HOST_SECRET: &str = "host-secret";
const HOST_SECRET_HEADER: &[u8] = b"TROIKA\x00\x01";
pub const SEALED: &str = "identity.sealed";
pub const REPLICA_SEALED: &str = "replica.sealed";
pub const DATA: &str = "data";
/// Where the replica moves its data folder until it has been repaired.
pub const QUARANTINED: [&str; 2] = ["damaged", "diverged"];

pub struct NodeFolder {
    pub dir: PathBuf,
    pub event_log: EventLog,
    pub log_buffer: LogBuffer,
    pub permit: UpdatePermit,
    _lock: File,
}

impl NodeFolder {
    pub fn lock(dir: &Path) -> Result<Self> {
        let _lock = files::lock(dir, "`troika node`")?;
        let event_log = EventLog::open(dir)?;
        let (log_buffer, permit) = Default::default();
        Ok(Self { dir: dir.to_owned(), event_log, log_buffer, permit, _lock })
    }

    pub fn sealed(&self, role: CompartmentRole) -> Result<Option<Sealed>> {
        let Some(path) = self.sealed_path(role) else { return Ok(None) };
        Ok(files::read_if_present(&path)?.map(Sealed))
    }

    pub fn store_sealed(&self, role: CompartmentRole, Sealed(bytes): &Sealed) -> Result<()> {
        let path = self.sealed_path(role);
        let path = path.with_context(|| format!("the {role} compartment has no sealed state"))?;
        files::write_atomically(&path, bytes, files::PRIVATE)
    }

    /// Replaces the processor's sealing key when there is no enclave.
    pub fn sealing_key(&self, role: CompartmentRole) -> Result<[u8; 32]> {
        Ok(Digest::of("sealing", &(self.host_secret()?, role)).0)
    }

    fn sealed_path(&self, role: CompartmentRole) -> Option<PathBuf> {
        match role {
            CompartmentRole::Single | CompartmentRole::Trusted => Some(self.dir.join(SEALED)),
            CompartmentRole::Replica => Some(self.dir.join(REPLICA_SEALED)),
            CompartmentRole::Preparation
            | CompartmentRole::Confirmation
            | CompartmentRole::Broker => None,
        }
    }

    fn host_secret(&self) -> Result<[u8; 32]> {
        let path = self.dir.join(HOST_SECRET);
        if let Some(bytes) = files::read_if_present(&path)? {
            let secret =
                bytes.get(HOST_SECRET_HEADER.len()..).and_then(<[u8]>::first_chunk).copied();
            let secret = secret.filter(|secret| host_secret_file(secret) == bytes);
            return secret
                .with_context(|| format!("{} is damaged, or of a newer format", path.display()));
        }
        if self.sealed(CompartmentRole::Trusted)?.is_some() {
            bail!(
                "{} is missing, and {SEALED} cannot be read without it; or the node was not created in native mode",
                path.display()
            );
        }
        let secret = troika_platform::random()?;
        files::write_atomically(&path, &host_secret_file(&secret), files::PRIVATE)?;
        Ok(secret)
    }

    /// Self-signed if the folder has none. Commands are signed, so security does not depend on it.
    pub fn console_certificate(&self) -> Result<KeyAndChain> {
        let Some(chain) = files::read_if_present(&self.dir.join(CONSOLE_CERTIFICATE))? else {
            let key = generate_tls_key()?;
            return Ok(self_signed(CertificatePurpose::LoopbackServer, "Troika console", key)?);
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

/// The checksum distinguishes a damaged secret from another machine's secret.
fn host_secret_file(secret: &[u8; 32]) -> Vec<u8> {
    [HOST_SECRET_HEADER, secret, &Digest::of("host-secret", secret).0].concat()
}

pub fn try_writing(dir: &Path, bytes: usize) -> Result<()> {
    let mut file = tempfile::tempfile_in(dir)?;
    std::io::copy(&mut std::io::Read::take(std::io::repeat(0), bytes as u64), &mut file)?;
    Ok(file.sync_all()?)
}

/// Syncs a node's folder and its data folder, so that their directory entries are durable.
pub fn sync(dir: &Path) -> Result<()> {
    match File::open(dir.join(DATA)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        data => data?.sync_all()?,
    }
    Ok(File::open(dir)?.sync_all()?)
}
