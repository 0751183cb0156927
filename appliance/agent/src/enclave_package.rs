//! The enclave package that `make enclave` builds: a signed Occlum instance for each role, and
//! their launcher.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::process::Command;
use troika_api::{CompartmentRole, Enclave, Mode, Policy};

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
    pub enclaves: BTreeMap<CompartmentRole, OcclumInstance>,
    /// A separate field, so that an agent that does not know these roles can still run the others.
    #[serde(default)]
    splitbft_enclaves: BTreeMap<CompartmentRole, OcclumInstance>,
}

#[derive(Deserialize)]
pub struct OcclumInstance {
    #[serde(flatten)]
    pub enclave: Enclave,
    pub memory_mib: u64,
}

impl EnclavePackage {
    pub fn open(dir: &Path, mode: Mode) -> Result<Self> {
        let package = files::parse_optional(&dir.join(MANIFEST), |text| {
            let package: Self = serde_json::from_str(&text)?;
            files::check_format(package.format, FORMAT)?;
            let built = package.mode;
            ensure!(built == mode, "the enclave package is for {built} mode, not for {mode}");
            Ok(Self { dir: dir.canonicalize()?, ..package })
        })?;
        let sgx_mode = if mode == Mode::Sgx { "HW" } else { "SIM" };
        let advice = format!("`make enclave SGX_MODE={sgx_mode}` makes one");
        package
            .with_context(|| format!("there is no enclave package in {}; {advice}", dir.display()))
    }

    /// A policy that allows this package's signer, from this version on.
    pub fn policy(&self) -> Policy {
        Policy::allowing(&self.all_enclaves())
    }

    pub fn all_enclaves(&self) -> Vec<Enclave> {
        let all = self.enclaves.values().chain(self.splitbft_enclaves.values());
        all.map(|one| one.enclave).collect()
    }

    /// The broker runs outside an enclave, but must come from the same release.
    pub fn broker(&self) -> PathBuf {
        self.dir.join("broker/troika-broker")
    }

    /// Occlum runs an instance from its folder and locks the image's files, so each node needs its
    /// own copy. Occlum's files under `run` are unusable after a kill, so they are deleted.
    pub fn command(
        &self,
        role: CompartmentRole,
        node_dir: &Path,
        program: &Path,
    ) -> Result<Command> {
        for file in HOST_FILES {
            let exists = Path::new(file).exists();
            ensure!(exists, "Occlum cannot start without {file}; create it, even empty");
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
        let is_same = fs::read(to).is_ok_and(|old| old == bytes);
        return if is_same { Ok(()) } else { fs::write(to, bytes) };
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
