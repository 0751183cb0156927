//! What every command gets: the global flags, and the verifier of evidence.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use troika_agent::files;
use troika_agent::terminal::sanitize;
use troika_attest::EvidenceVerifier;
use troika_platform::SigningKey;

use crate::authority::ADMINISTRATOR_KEY;
use crate::{AdminClient, ClusterFile, key_files, print_line, shares};

#[derive(Args)]
#[command(next_help_heading = "For every command")]
pub struct CliContext {
    /// The cluster file, which says how to reach the cluster
    #[arg(long, global = true, value_name = "FILE", default_value = ".troika/cluster.json")]
    pub cluster: PathBuf,
    /// The administrator's key [default: administrator-key.pem beside the cluster's file]
    #[arg(long, global = true, value_name = "FILE")]
    admin_key: Option<PathBuf>,
    /// A file with the passphrase of the administrator's key, if the key is encrypted
    #[arg(long, global = true, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// A recovery share; may be repeated. Enough shares open a backup, or replace an
    /// administrator's key
    #[arg(long, global = true, value_name = "FILE")]
    pub share: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[arg(skip = EvidenceVerifier::INTEL)]
    pub verifier: EvidenceVerifier,
}

impl CliContext {
    pub fn key_path(&self) -> PathBuf {
        self.admin_key.clone().unwrap_or(self.cluster.with_file_name(ADMINISTRATOR_KEY))
    }

    pub fn read_key(&self, path: &Path) -> Result<SigningKey> {
        let passphrase = key_files::read_password(self.passphrase_file.as_deref())?;
        files::parse_text(path, |pem| key_files::parse_signing_key(&pem, passphrase.as_deref()))
    }

    pub fn read_or_create_key(&self, path: &Path) -> Result<SigningKey> {
        if !path.exists() {
            files::write_atomically(path, &SigningKey::generate()?.to_pem()?, files::PRIVATE)?;
        }
        self.read_key(path)
    }

    pub fn admin_client(&self) -> Result<AdminClient> {
        self.admin_client_with(None)
    }

    pub fn admin_client_with(&self, key_path: Option<&Path>) -> Result<AdminClient> {
        let file = ClusterFile::load(&self.cluster)?;
        let key = match &self.share[..] {
            [] => self.read_key(key_path.unwrap_or(&self.key_path())).context(
                "an administrator's key is needed (--admin-key), or recovery shares (--share)",
            )?,
            paths => shares::combine(paths)?.signing_key()?,
        };
        AdminClient::new(&self.cluster, file, key)
    }

    /// Prints `value` as JSON, or else `text`. Control characters, which a node could send, are
    /// replaced.
    pub fn show(&self, value: &impl Serialize, text: impl Display) -> Result<()> {
        match self.json {
            true => print_line(serde_json::to_string_pretty(value)?),
            false => print_line(sanitize(&text.to_string())),
        }
    }

    pub fn reject_json(&self) -> Result<()> {
        ensure!(!self.json, "this command has no --json");
        Ok(())
    }
}
