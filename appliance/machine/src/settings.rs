//! What the operator says about the machine, at its screen or on a seed disk.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::ensure;
use hyper::Uri;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use troika_agent::files;
use troika_api::{Clients, PublicKey};
use troika_wire::Digest;

use crate::layout::{Layout, SETTINGS};

const FORMAT: u32 = 1;
const TRIAL_SECONDS: u32 = 600;

/// Unknown keys are passed over, because a later release may write some and then fall back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub format: u32,
    /// Of the seed that was last taken, so that it does not undo what was set at the screen since.
    pub seed: Option<Digest>,
    pub time_servers: Vec<String>,
    pub network: Network,
    pub troika: NodeSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// Without one, DHCP.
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
    pub clients: Option<Clients>,
    pub detours: BTreeMap<String, String>,
}

impl NodeSettings {
    pub const KEYS: [&str; 6] =
        ["administrator", "pccs", "public_https_port", "trial_seconds", "clients", "detours"];
}

impl Settings {
    pub fn load(layout: &Layout) -> anyhow::Result<Self> {
        Ok(files::read_settings(&layout.path(SETTINGS), FORMAT)?.unwrap_or_default())
    }

    pub fn save(&self, layout: &Layout) -> anyhow::Result<()> {
        let text = toml::to_string(&Self { format: FORMAT, ..self.clone() })?;
        files::write_atomically(&layout.path(SETTINGS), text.as_bytes(), files::PUBLIC)
    }

    pub fn trial_seconds(&self) -> u32 {
        self.troika.trial_seconds.unwrap_or(TRIAL_SECONDS)
    }

    /// All that passes is safe to put in another program's configuration.
    pub fn validate(&self) -> anyhow::Result<()> {
        let is_host = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
        for server in &self.time_servers {
            ensure!(
                !server.is_empty() && server.bytes().all(is_host),
                "the time server {server:?} is no host name or address"
            );
        }
        if let Some(url) = &self.troika.pccs {
            let is_https = url.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"));
            ensure!(is_https, "the PCCS {url:?} is no https:// URL");
        }
        if let Some(net) = self.network.address {
            let is_edge =
                net.prefix_len() < 31 && [net.network(), net.broadcast()].contains(&net.addr());
            let is_special = net.addr().is_loopback() || net.addr().is_multicast();
            ensure!(!is_edge && !is_special, "no machine can have the address {net}");
        }
        ensure!((30..=86_400).contains(&self.trial_seconds()), "trial_seconds is from 30 to 86400");
        Ok(())
    }
}
