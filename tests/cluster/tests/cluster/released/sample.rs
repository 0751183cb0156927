//! Unpacks a sample, and reads the expected values that were recorded with it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokio::process::Command;
use troika_agent::NodeConfig;
use troika_cluster_tests::fleet::{CONSOLE, HTTPS, PEER};
use troika_cluster_tests::{Sandbox, eventually};
use troika_provisioning::dev::DevOptions;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/format-1");

#[derive(Deserialize)]
pub struct ExpectedData {
    pub parts: Vec<ItemSet>,
    /// The latest revision of the key-value store.
    pub revision: u64,
    pub audit: Vec<Value>,
    pub certificate: String,
    pub nodes: Vec<ExpectedNode>,
}

/// A set with one stored item of each kind.
#[derive(Deserialize)]
pub struct ItemSet {
    pub name: String,
    /// The site that has its pages and its app.
    pub host: String,
    pub lease: u64,
    pub revisions: BTreeMap<String, u64>,
    pub tokens: BTreeMap<String, String>,
    /// The certificate of the host `<name>.test`.
    pub certificate: String,
    pub administrator_key: String,
}

#[derive(Deserialize)]
pub struct ExpectedNode {
    peer: String,
    console: String,
    /// The position that the old release recovered without replaying the log.
    pub saved: RecoveryPosition,
    /// The position that it recovered after replaying the log.
    pub recovered: RecoveryPosition,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
pub struct RecoveryPosition {
    pub epoch: u64,
    pub order: u64,
    /// Batches since the epoch began.
    pub replayed: u64,
}

/// A `troika dev` folder, moved to a sandbox's ports.
pub struct DevFolder {
    pub options: DevOptions,
    pub nodes: Vec<PathBuf>,
    pub expected: ExpectedData,
}

impl ExpectedData {
    pub async fn unpack(name: &str, into: &Path) -> anyhow::Result<Self> {
        let mut tar = Command::new("tar");
        tar.args(["--no-same-owner", "--touch", "-xzf", &format!("{SAMPLES}/{name}.tar.gz")]);
        ensure!(tar.current_dir(into).status().await?.success());
        Ok(serde_json::from_slice(&std::fs::read(format!("{SAMPLES}/{name}.json"))?)?)
    }
}

impl DevFolder {
    pub async fn unpack(name: &str, sandbox: &Sandbox) -> anyhow::Result<Self> {
        let expected = ExpectedData::unpack(name, sandbox.dir.path()).await?;
        let dir = sandbox.dir.path().join("cluster");
        let address = |node: u16, offset: u16| {
            SocketAddr::from((Ipv4Addr::LOCALHOST, sandbox.base_port + 10 * node + offset))
        };
        // The nodes' sealed state has their old addresses, which other programs may be using now.
        let mut detours = BTreeMap::new();
        for (id, node) in (0..).zip(&expected.nodes) {
            detours.insert(node.peer.clone(), address(id, PEER).to_string());
            detours.insert(node.console.clone(), address(id, CONSOLE).to_string());
        }
        let mut nodes = Vec::new();
        for (id, _) in (0..).zip(&expected.nodes) {
            let dir = dir.join(format!("node-{id}"));
            let [https, console, peer] = [HTTPS, CONSOLE, PEER].map(|offset| address(id, offset));
            let detours = detours.clone();
            NodeConfig { https, console, peer, detours, ..NodeConfig::load(&dir)? }.save(&dir)?;
            nodes.push(dir);
        }
        let options =
            DevOptions { dir, base_port: Some(sandbox.base_port), ..DevOptions::default() };
        Ok(Self { options, nodes, expected })
    }
}

/// Parses the position that the node logged when it first opened its data.
pub async fn recovery(node: &Path) -> anyhow::Result<RecoveryPosition> {
    eventually(async || {
        let log = std::fs::read_to_string(node.join("node.log"))?;
        let mut lines = log.split_inclusive('\n');
        let line = lines.find(|line| line.contains("replayed=") && line.ends_with('\n'));
        let line = line.with_context(|| format!("it has not recovered:\n{log}"))?;
        let number = |name: &str| {
            let rest = line.split_once(name).with_context(|| format!("no {name} in {line}"))?.1;
            anyhow::Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
        };
        Ok(RecoveryPosition {
            epoch: number("epoch=")?,
            order: number("order=")?,
            replayed: number("replayed=")?,
        })
    })
    .await
}
