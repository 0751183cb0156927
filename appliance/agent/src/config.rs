//! `node.toml`: the configuration of one node.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use troika_api::{ClientSettings, Isolation, Mode, PublicKey};

use crate::{CollateralSource, files};

const FILE: &str = "node.toml";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeConfig {
    pub format: u32,
    pub https: SocketAddr,
    pub console: SocketAddr,
    pub peer: SocketAddr,
    /// The key that claims a new node, so that no claim code is needed.
    pub administrator: Option<PublicKey>,
    #[serde(default)]
    pub mode: Mode,
    pub isolation: Option<Isolation>,
    /// The enclave package that `make enclave` built, for the `sgx` and `sgx-sim` modes.
    pub bundle: Option<PathBuf>,
    pub collateral: Option<CollateralSource>,
    /// Runs instead of each compartment's own program, with the role as its argument. With an
    /// enclave package, it is a path inside the enclave.
    pub program: Option<PathBuf>,
    /// The folder for scheduled backups. The default is `backups` in the node's folder.
    pub backups: Option<PathBuf>,
    /// The socket of an appliance's installer.
    pub installer: Option<PathBuf>,
    /// A plain HTTP port, which redirects to HTTPS and answers ACME challenges.
    pub http: Option<SocketAddr>,
    /// A port for etcd's API alone, which asks clients for a certificate.
    pub etcd: Option<SocketAddr>,
    /// The HTTPS port as clients see it, if a load balancer's differs from this node's.
    pub public_https_port: Option<u16>,
    #[serde(default)]
    pub clients: ClientSettings,
    /// Maps another node's address in the cluster to the address that this node dials instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub detours: BTreeMap<String, String>,
}

impl NodeConfig {
    pub const FORMAT: u32 = 1;

    /// A native node with these addresses, and the defaults of all other settings.
    pub fn new(https: SocketAddr, console: SocketAddr, peer: SocketAddr) -> Self {
        Self {
            format: Self::FORMAT,
            https,
            console,
            peer,
            administrator: None,
            mode: Mode::default(),
            isolation: None,
            bundle: None,
            collateral: None,
            program: None,
            backups: None,
            installer: None,
            http: None,
            etcd: None,
            public_https_port: None,
            clients: ClientSettings::default(),
            detours: BTreeMap::new(),
        }
    }

    pub fn isolation(&self) -> Isolation {
        self.isolation.unwrap_or(self.mode.default_isolation())
    }

    pub fn load(dir: &Path) -> Result<Self> {
        let missing = || {
            format!("there is no {FILE} in {}; docs/operate/clusters.md shows one", dir.display())
        };
        Self::load_if_present(dir)?.with_context(missing)
    }

    pub fn load_if_present(dir: &Path) -> Result<Option<Self>> {
        files::read_settings(&dir.join(FILE), Self::FORMAT)
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        files::write_atomically(&dir.join(FILE), toml::to_string(self)?.as_bytes(), files::PUBLIC)
    }
}
