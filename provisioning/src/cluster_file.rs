//! `cluster.json`: how to reach a running cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use troika_agent::files;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterFile {
    #[serde(default)]
    pub format: u32,
    /// The certificate that every node's chains to.
    pub ca: PathBuf,
    pub token: String,
    pub nodes: Vec<NodeEntry>,
}

/// Commands need only its `url`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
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

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let bytes = files::read_if_present(path)?;
        let bytes = bytes.with_context(|| {
            format!("there is no {}; name a cluster's file with --cluster", path.display())
        })?;
        let parse = || {
            let mut file: Self = serde_json::from_str(&files::decode_text(&bytes))?;
            ensure!(
                file.format <= Self::FORMAT,
                "it has format {}, which is newer than this program",
                file.format
            );
            let are_named = file.nodes.iter().all(|node| node.url.starts_with("https://"));
            ensure!(
                are_named && !file.nodes.is_empty(),
                "it must list nodes, each with an https:// url"
            );
            file.ca = path.parent().unwrap_or(path).join(&file.ca);
            Ok(file)
        };
        parse().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn save(&self, dir: &Path) -> anyhow::Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        files::write_atomically(&dir.join(Self::NAME), json.as_bytes(), files::PRIVATE)
    }
}
