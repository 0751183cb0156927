//! `cluster.json`: how to reach a running cluster.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use troika_agent::files;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterFile {
    pub format: u32,
    /// The certificate that every node's chains to.
    pub ca: PathBuf,
    pub token: String,
    pub nodes: Vec<NodeEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeEntry {
    pub id: u8,
    pub url: String,
    pub console: String,
    pub peer: String,
    pub dir: PathBuf,
    /// The agent's, which is also its process group's.
    pub pid: u32,
}

impl ClusterFile {
    pub const NAME: &str = "cluster.json";
    pub const FORMAT: u32 = 1;

    pub fn save(&self, dir: &Path) -> anyhow::Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        files::write_atomically(&dir.join(Self::NAME), json.as_bytes(), files::PRIVATE)
    }
}
