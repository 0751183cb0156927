//! What `make enclave` makes: a signed Occlum instance for each role, and their launcher.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::process::Command;
use troika_api::{Enclave, Mode, Policy, Role};

use crate::files;

const MANIFEST: &str = "manifest.json";
const FORMAT: u32 = 1;
/// Occlum copies them into the enclave, and never finishes starting if one is missing.
const HOST_FILES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];
/// Where occlum-image/ mounts the node's folder: two levels above the running instance.
pub const NODE_DIR_INSIDE: &str = "/node";

#[derive(Deserialize)]
pub struct EnclavePackage {
    #[serde(skip)]
    dir: PathBuf,
    format: u32,
    mode: Mode,
    pub enclaves: BTreeMap<Role, Instance>,
    /// Listed apart, so that an agent which knows no such roles can run the rest.
    #[serde(default)]
    splitbft_enclaves: BTreeMap<Role, Instance>,
}

#[derive(Deserialize)]
pub struct Instance {
    #[serde(flatten)]
    pub enclave: Enclave,
    pub memory_mib: u64,
}

impl EnclavePackage {
    pub fn open(dir: &Path, mode: Mode) -> anyhow::Result<Self> {
        let path = dir.join(MANIFEST);
        let bytes = files::read_if_present(&path)?;
        let sgx_mode = if mode == Mode::Sgx { "HW" } else { "SIM" };
        let bytes = bytes.with_context(|| {
            format!(
                "there is no bundle in {}; `make enclave SGX_MODE={sgx_mode}` makes one",
                dir.display()
            )
        })?;
        let parse = || {
            let bundle: Self = serde_json::from_str(&files::decode_text(&bytes)?)?;
            ensure!(
                bundle.format <= FORMAT,
                "it has format {}, which is newer than this program",
                bundle.format
            );
            ensure!(bundle.mode == mode, "the bundle is for {} mode, not for {mode}", bundle.mode);
            Ok(Self { dir: dir.canonicalize()?, ..bundle })
        };
        parse().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Allows what its signer signs, from its version on.
    pub fn policy(&self) -> Policy {
        let enclaves = || self.enclaves.values().map(|instance| instance.enclave);
        let mut signers: Vec<_> = enclaves().map(|enclave| enclave.signer).collect();
        signers.dedup();
        let version_min = enclaves().map(|enclave| enclave.version).min().unwrap_or_default();
        Policy { signers, version_min, ..Policy::default() }
    }

    pub fn all_enclaves(&self) -> Vec<Enclave> {
        self.enclaves
            .values()
            .chain(self.splitbft_enclaves.values())
            .map(|one| one.enclave)
            .collect()
    }

    /// It is no enclave, but must be of the same release.
    pub fn broker(&self) -> PathBuf {
        self.dir.join("broker/troika-broker")
    }

    /// Occlum runs an instance from its folder, and locks the files of its image, so each node needs
    /// its own. What Occlum writes under `run` does not survive a kill, and is thrown away.
    pub fn command(&self, role: Role, node_dir: &Path, program: &Path) -> anyhow::Result<Command> {
        for file in HOST_FILES {
            ensure!(
                Path::new(file).exists(),
                "Occlum cannot start without {file}; create it, even empty"
            );
        }
        let (built, instance) =
            (self.dir.join(role.to_string()), node_dir.join("enclave").join(role.to_string()));
        let prepare = || {
            fs::remove_dir_all(instance.join("run")).ok();
            fs::create_dir_all(instance.join("run/mount/__ROOT"))?;
            fs::create_dir_all(instance.join("run/initfs/__ROOT"))?;
            mirror(&built.join("build"), &instance.join("build"))
        };
        prepare().with_context(|| format!("cannot prepare {}", instance.display()))?;

        let mut command = Command::new(built.join("build/bin/occlum-run"));
        command.arg(program).current_dir(instance).env("OCCLUM_RELEASE_ENCLAVE", "1");
        command.env("LD_LIBRARY_PATH", "build/lib");
        Ok(command)
    }
}

/// Writes only what differs, so that a node can start again on a full disk.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        let bytes = fs::read(from)?;
        return if fs::read(to).is_ok_and(|old| old == bytes) {
            Ok(())
        } else {
            fs::write(to, bytes)
        };
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(to)? {
        let entry = entry?;
        if !from.join(entry.file_name()).exists() {
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()))?;
        }
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        entry.and_then(|entry| mirror(&entry.path(), &to.join(entry.file_name())))
    })
}
