//! `cluster.json`: how to reach a running cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use serde::{Deserialize, Serialize};
use troika_agent::client::HostHttpsClient;
use troika_agent::files;
use troika_agent::membership::ExpectedCluster;
use troika_api::{AddressBook, Addresses, Blob, ClusterStatus, NodeInfo, PublicKey};
use troika_wire::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterFile {
    pub format: u32,
    /// Required for administrators' commands. It is the only field that they trust without
    /// verifying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Digest>,
    /// The version of `nodes`: the term (configuration number), and the serial of the addresses.
    pub term: u64,
    pub serial: u64,
    /// The CA that issued the nodes' own certificates, if there is one.
    #[serde(skip_serializing_if = "is_default")]
    pub ca: PathBuf,
    pub token: String,
    /// The new token, while the owner's token is being replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_token: Option<String>,
    /// The configuration history of a new cluster, until all of its nodes have joined.
    #[serde(rename = "founding", skip_serializing_if = "Option::is_none")]
    pub pending_bootstrap: Option<Blob>,
    pub nodes: Vec<NodeEntry>,
}

/// Site commands need only `url`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeEntry {
    pub id: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PublicKey>,
    pub url: String,
    pub console: String,
    pub peer: String,
    /// The URL for etcd's clients, which may sign in there with a certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<String>,
    /// `dir` and `pid` are set only by `troika dev`. The process is the agent, a process group
    /// leader.
    #[serde(skip_serializing_if = "is_default")]
    pub dir: PathBuf,
    #[serde(skip_serializing_if = "is_default")]
    pub pid: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn with_port(url: &str, port: u16) -> Option<String> {
    Some(format!("https://{}:{port}", url.parse::<Uri>().ok()?.host()?))
}

impl NodeEntry {
    pub fn addresses(&self) -> Addresses {
        Addresses { peer: self.peer.clone(), console: self.console.clone(), url: self.url.clone() }
    }
}

impl ClusterFile {
    pub const NAME: &str = "cluster.json";
    pub const FORMAT: u32 = 1;

    pub fn expected_cluster(&self) -> Option<ExpectedCluster> {
        let nodes = self.nodes.iter().filter_map(|node| node.key).collect();
        Some(ExpectedCluster { cluster: self.id?, term: self.term, nodes })
    }

    pub fn load(path: &Path) -> Result<Self> {
        let file = files::parse_optional(path, |text| {
            let mut file: Self = serde_json::from_str(&text)?;
            files::check_format(file.format, Self::FORMAT)?;
            let are_named = file.nodes.iter().all(|node| node.url.starts_with("https://"));
            ensure!(
                are_named && !file.nodes.is_empty(),
                "it must list nodes, each with an https:// url"
            );
            if !is_default(&file.ca) {
                file.ca = std::path::absolute(path.with_file_name(&file.ca))?;
            }
            Ok(file)
        })?;
        let shown = path.display();
        file.with_context(|| format!("there is no {shown}; name a cluster's file with --cluster"))
    }

    pub fn save_as(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        files::write_atomically(path, json.as_bytes(), files::PRIVATE)
    }

    /// A client for the HTTPS endpoint. It authenticates the nodes by their keys, if the file has
    /// them.
    pub fn client(&self) -> Result<HostHttpsClient> {
        match self.nodes.iter().map(|node| node.key).collect() {
            Some(keys) => HostHttpsClient::trusting_nodes(keys),
            None if is_default(&self.ca) => HostHttpsClient::trusting_the_system(),
            None => HostHttpsClient::trusting(&self.ca),
        }
    }

    pub fn set_nodes(&mut self, keys: &[PublicKey], addresses: &AddressBook) {
        let entry = |(id, key): (u8, &PublicKey)| {
            let Addresses { peer, console, url } = addresses.get(key).cloned().unwrap_or_default();
            let old =
                self.nodes.iter().find(|old| old.key == Some(*key)).cloned().unwrap_or_default();
            let etcd =
                old.etcd.and_then(|etcd| with_port(&url, etcd.parse::<Uri>().ok()?.port_u16()?));
            NodeEntry { id, key: Some(*key), url, console, peer, etcd, ..old }
        };
        self.nodes = (0..).zip(keys).map(entry).collect();
    }

    /// Only the node itself says which port it has for etcd's clients.
    pub fn set_etcd_port(&mut self, info: &NodeInfo) {
        let key = Some(info.evidence.identity.node_key);
        for node in self.nodes.iter_mut().filter(|node| node.key == key) {
            node.etcd = info.etcd_port.and_then(|port| with_port(&node.url, port));
        }
    }

    /// Returns whether anything changed. Manually edited addresses are kept until the cluster's
    /// addresses change.
    pub fn update(&mut self, status: &ClusterStatus) -> bool {
        let (before, addresses) = (self.clone(), &status.access.addresses);
        let lacks_keys = self.nodes.iter().any(|node| node.key.is_none());
        if (status.term, addresses.serial) > (self.term, self.serial) || lacks_keys {
            (self.term, self.serial) = (status.term, addresses.serial);
            self.set_nodes(&status.nodes, &addresses.value);
        }
        let is_active =
            |token: &mut String| Digest::of_bytes(token.as_bytes()) == status.owner_token;
        if let Some(token) = self.next_token.take_if(is_active) {
            self.token = token;
        }
        *self != before
    }
}
