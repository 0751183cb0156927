//! The appliance's ports and paths, and information from its image and boot loader.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use troika_api::Mode;

pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;
pub const ETCD_PORT: u16 = 2379;
pub const CONSOLE_PORT: u16 = 8444;
pub const PEER_PORT: u16 = 8445;
/// On loopback, behind nginx.
pub const AGENT_PORT: u16 = 8446;

pub const ENCLAVE_PACKAGE: &str = "usr/share/troika/enclave";
pub const IMAGE: &str = "usr/share/troika/image.json";
pub const UPDATE_KEY: &str = "usr/share/troika/update-key.pem";
pub const NODE_DIR: &str = "data/node";
pub const SETTINGS: &str = "data/machine.toml";
pub const CONSOLE_IDENTITY: &str = "data/console.pem";
/// Created at each boot, so that a full disk cannot prevent booting. The node's node.toml links
/// here.
pub const RUN_DIR: &str = "run/troika";
pub const BOOT_WARNINGS: &str = "run/troika/complaints";
pub const INSTALLER_SOCKET: &str = "run/troika/installer";
pub const NETWORK: &str = "run/systemd/network/troika.network";

pub struct MachineLayout(pub PathBuf);

#[derive(Deserialize)]
pub struct ImageInfo {
    pub release: String,
    pub mode: Mode,
}

/// One of the two root partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootSlot {
    A,
    B,
}

pub struct BootInfo {
    pub slot: RootSlot,
    pub is_trial: bool,
}

impl MachineLayout {
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }

    pub fn partition(&self, name: &str) -> PathBuf {
        self.path(format!("dev/disk/by-partlabel/troika-{name}"))
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        troika_agent::files::read(&self.path(path))
    }

    pub fn image(&self) -> Result<ImageInfo> {
        let text = self.read(IMAGE).context("this is not a Troika appliance")?;
        serde_json::from_slice(&text).context("the image's description is damaged")
    }

    pub fn boot(&self) -> Result<BootInfo> {
        let line = String::from_utf8(self.read("proc/cmdline")?)?;
        let value = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        let slot = value("troika.slot=").context("the boot loader named no partition")?;
        let is_trial = value("troika.boot=") == Some("trial");
        Ok(BootInfo { slot: RootSlot::parse(slot)?, is_trial })
    }
}

impl RootSlot {
    pub fn other(self) -> Self {
        if self == Self::A { Self::B } else { Self::A }
    }

    pub fn name(self) -> &'static str {
        if self == Self::A { "a" } else { "b" }
    }

    pub fn parse(name: &str) -> Result<Self> {
        let slot = [Self::A, Self::B].into_iter().find(|slot| slot.name() == name);
        slot.with_context(|| format!("there is no root partition {name:?}"))
    }
}

pub fn systemctl(arguments: &[&str]) -> Result<()> {
    let status = Command::new("systemctl").args(arguments).status();
    let status = status.context("cannot run systemctl")?;
    ensure!(status.success(), "`systemctl {}` failed", arguments.join(" "));
    Ok(())
}
