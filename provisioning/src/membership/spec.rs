//! The desired state of a cluster, from a `cluster.toml` or the flags of `troika cluster create`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hyper::Uri;
use serde::Deserialize;
use troika_agent::files;
use troika_api::{Addresses, Isolation, Mode, NodeInfo, Policy};
use troika_machine::CONSOLE_PORT;
use troika_wire::{Protocol, Settings};

use crate::enclave_flags::one_of;
use crate::shares::SharingScheme;

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpecFile {
    // The default is `sgx`, so a weaker mode must be chosen explicitly.
    #[arg(long, default_value = "sgx", value_parser = one_of::<Mode>(&["sgx", "sgx-sim", "native"]))]
    #[serde(default = "attested")]
    pub mode: Mode,
    #[arg(long, default_value = "hybster", value_parser = one_of::<Protocol>(&["hybster", "splitbft"]))]
    #[serde(default)]
    pub protocol: Protocol,
    #[arg(skip)]
    pub isolation: Option<Isolation>,
    /// Ordering threads in each replica, 1 to 16 [default: 2]
    #[arg(long, value_name = "N")]
    pub pillars: Option<u8>,
    /// The attestation policy: which enclaves to accept [default: the first node's signer, from its
    /// version on]
    #[arg(long = "policy", value_name = "FILE")]
    #[serde(skip)]
    pub policy_file: Option<PathBuf>,
    /// The first administrator's name [default: admin]
    #[arg(long = "name", value_name = "NAME")]
    pub administrator: Option<String>,
    #[arg(skip)]
    pub policy: Option<Policy>,
    #[command(flatten)]
    #[serde(default)]
    pub recovery: SharingScheme,
    #[arg(required = true, value_name = "NODE")]
    pub nodes: Vec<NodeSpec>,
}

/// One node, with the addresses at which others reach it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    console: String,
    pub code: Option<String>,
    peer: Option<String>,
    url: Option<String>,
}

fn attested() -> Mode {
    Mode::Sgx
}

impl SpecFile {
    pub fn load(path: &Path) -> Result<Self> {
        files::parse_text(path, |text| toml::from_str::<Self>(&text)?.validate())
    }

    pub fn validate(self) -> Result<Self> {
        self.protocol.check_size(self.nodes.len())?;
        self.protocol.check_settings(&self.settings())?;
        self.recovery.validate()?;
        self.nodes.iter().try_for_each(|node| node.console().map(drop))?;
        Ok(self)
    }

    pub fn settings(&self) -> Settings {
        let pillars = self.pillars.unwrap_or(self.protocol.default_settings().pillars);
        Settings { pillars, ..Settings::default() }
    }
}

impl NodeSpec {
    pub fn console(&self) -> Result<String> {
        let (host, port) = host_and_port(&self.console)?;
        let usual = if self.console.contains("://") { 443 } else { CONSOLE_PORT };
        Ok(format!("https://{host}:{}", port.unwrap_or(usual)))
    }

    /// An omitted address defaults to the console's host and the port that the node listens on.
    pub fn addresses(&self, info: &NodeInfo) -> Result<Addresses> {
        let own = |given: &Option<String>| {
            anyhow::Ok(match given {
                Some(given) => host_and_port(given)?,
                None => (host_and_port(&self.console)?.0, None),
            })
        };
        let ((peer, peer_port), (site, site_port)) = (own(&self.peer)?, own(&self.url)?);
        let is_url = self.url.as_ref().is_some_and(|url| url.contains("://"));
        let url = match site_port.unwrap_or(if is_url { 443 } else { info.https_port }) {
            443 => format!("https://{site}"),
            port => format!("https://{site}:{port}"),
        };
        let peer = format!("{peer}:{}", peer_port.unwrap_or(info.peer_port));
        Ok(Addresses { peer, console: self.console()?, url })
    }
}

fn host_and_port(address: &str) -> Result<(String, Option<u16>)> {
    let bare = address.trim().trim_start_matches("https://").trim_end_matches('/');
    if bare.parse::<std::net::Ipv6Addr>().is_ok() {
        return Ok((format!("[{bare}]"), None));
    }
    let uri = format!("https://{bare}").parse::<Uri>().ok();
    let parts = uri.as_ref().and_then(|uri| Some((uri.host()?.to_owned(), uri.port_u16())));
    let is_whole = |(host, port): &(String, Option<u16>)| {
        !host.is_empty() && bare == port.map_or(host.clone(), |port| format!("{host}:{port}"))
    };
    parts
        .filter(is_whole)
        .with_context(|| format!("{address:?} is not a host, host:port or https:// URL"))
}

impl FromStr for NodeSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let mut spec =
            Self { console: parts.next().unwrap_or_default().to_owned(), ..Self::default() };
        for part in parts {
            let (place, value) = match part.trim().split_once('=') {
                Some(("code", value)) => (&mut spec.code, value),
                Some(("peer", value)) => (&mut spec.peer, value),
                Some(("url", value)) => (&mut spec.url, value),
                _ => bail!("expected code=, peer= or url=, not {part:?}"),
            };
            ensure!(place.replace(value.to_owned()).is_none(), "{part:?} is given twice");
        }
        spec.console().map(|_| spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_may_be_a_host_with_or_without_a_port_or_a_url() {
        let console = |text: &str| text.parse::<NodeSpec>().and_then(|spec| spec.console()).ok();
        for (given, expected) in [
            ("10.0.0.1,code=A", "https://10.0.0.1:8444"),
            ("a.example:9", "https://a.example:9"),
            ("https://a.example/", "https://a.example:443"),
            ("fd00::1", "https://[fd00::1]:8444"),
            ("[fd00::1]:9", "https://[fd00::1]:9"),
        ] {
            assert_eq!(console(given).as_deref(), Some(expected));
        }
        for bad in ["", "http://a", "a:99999", "a/b", "me@a", "a,port=1", "a,code=1,code=2"] {
            assert_eq!(console(bad), None, "{bad}");
        }
    }
}
