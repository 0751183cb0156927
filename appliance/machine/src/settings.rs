//! The machine's settings, which the operator enters at its screen or supplies on a seed disk.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, ensure};
use hyper::Uri;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use troika_agent::files;
use troika_api::{ClientSettings, PublicKey};
use troika_wire::Digest;

use crate::layout::{MachineLayout, SETTINGS};

const FORMAT: u32 = 1;
const TRIAL_SECONDS: u32 = 600;

/// Unknown keys are ignored, because a later release may write some and then be rolled back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineSettings {
    pub format: u32,
    /// The digest of the last applied seed, so that it is not applied again over later changes.
    pub seed: Option<Digest>,
    pub time_servers: Vec<String>,
    pub network: NetworkSettings,
    pub troika: NodeSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkSettings {
    /// `None` means DHCP.
    pub address: Option<Ipv4Net>,
    pub gateway: Option<Ipv4Addr>,
    pub name_servers: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSettings {
    pub administrator: Option<PublicKey>,
    pub pccs: Option<String>,
    pub public_https_port: Option<u16>,
    pub trial_seconds: Option<u32>,
    pub clients: Option<ClientSettings>,
    pub detours: BTreeMap<String, String>,
}

impl NodeSettings {
    pub const KEYS: [&str; 6] =
        ["administrator", "pccs", "public_https_port", "trial_seconds", "clients", "detours"];
}

impl MachineSettings {
    pub fn load(layout: &MachineLayout) -> Result<Self> {
        Ok(files::read_settings(&layout.path(SETTINGS), FORMAT)?.unwrap_or_default())
    }

    pub fn save(&self, layout: &MachineLayout) -> Result<()> {
        let text = toml::to_string(&Self { format: FORMAT, ..self.clone() })?;
        files::write_atomically(&layout.path(SETTINGS), text.as_bytes(), files::PUBLIC)
    }

    pub fn trial_seconds(&self) -> u32 {
        self.troika.trial_seconds.unwrap_or(TRIAL_SECONDS)
    }

    /// Valid settings are safe to write into other programs' configuration files.
    pub fn validate(&self) -> Result<()> {
        let is_host = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
        for server in &self.time_servers {
            ensure!(
                !server.is_empty() && server.bytes().all(is_host),
                "the time server {server:?} is not a host name or address"
            );
        }
        if let Some(url) = &self.troika.pccs {
            let is_https = url.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"));
            ensure!(is_https, "the PCCS {url:?} is not an https:// URL");
        }
        if let Some(net) = self.network.address {
            let is_edge =
                net.prefix_len() < 31 && [net.network(), net.broadcast()].contains(&net.addr());
            let is_special = net.addr().is_loopback() || net.addr().is_multicast();
            ensure!(!is_edge && !is_special, "no machine can have the address {net}");
        }
        ensure!(
            (30..=86_400).contains(&self.trial_seconds()),
            "trial_seconds must be from 30 to 86400"
        );
        Ok(())
    }
}
