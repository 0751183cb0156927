//! `troika dev`: a whole cluster on this machine.

mod local_cluster;
mod node_process;
mod plan;
mod sample_site;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use troika_agent::terminal::print_sanitized;
use troika_agent::termination;
use troika_api::{Isolation, Mode};
use troika_attest::EvidenceVerifier;
use troika_wire::Protocol;

pub use self::local_cluster::LocalCluster;
pub use self::plan::DevPlan;
use crate::authority::{ADMINISTRATOR_KEY, TOKEN};
use crate::enclave_flags::{EnclaveFlags, one_of};
use crate::{ClusterFile, NodeEntry};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args, Clone, Debug, Default)]
#[command(after_help = "Without --mode a new cluster is native.")]
pub struct DevOptions {
    /// The cluster's folder. Omitted flags keep the values that were last used with this folder
    #[arg(long)]
    pub dir: PathBuf,
    /// Node i listens on loopback at P+10i (HTTPS), +1 (console) and +2 (peers) [default: 8443]
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..=65436))]
    pub base_port: Option<u16>,
    /// The number of nodes: 3, 5 or 7, which tolerate 1, 2 or 3 faulty ones; 4 to 7 with splitbft
    /// [default: the minimum]
    #[arg(long, value_name = "N")]
    pub replicas: Option<u8>,
    /// Ordering threads in each replica, 1 to 16 [default: 2]
    #[arg(long, value_name = "N")]
    pub pillars: Option<u8>,
    /// The ordering protocol [default: hybster]
    #[arg(long, value_parser = one_of::<Protocol>(&["hybster", "splitbft"]))]
    pub protocol: Option<Protocol>,
    /// Run the trusted part and the replica in one program (single) or two (split) [default: split
    /// in an enclave]
    #[arg(long, value_parser = one_of::<Isolation>(&["single", "split"]))]
    pub isolation: Option<Isolation>,
    #[command(flatten)]
    pub enclave: EnclaveFlags,
    /// The attestation policy of a new cluster. If it names no signer, the enclave package's signer
    /// is allowed
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Create the cluster with no pages
    #[arg(long)]
    pub no_sample_site: bool,
}

pub async fn run(options: DevOptions, verifier: &EvidenceVerifier) -> Result<()> {
    let terminated = termination()?;
    let mut cluster = LocalCluster::spawn(DevPlan::prepare(&options)?, &std::env::current_exe()?)?;
    let result = tokio::select! {
        () = terminated => Ok(()),
        failed = serve(&mut cluster, &options, verifier) => failed,
    };
    cluster.stop().await;
    result
}

async fn serve(
    cluster: &mut LocalCluster,
    options: &DevOptions,
    verifier: &EvidenceVerifier,
) -> Result<()> {
    cluster.start(!options.no_sample_site, verifier).await?;
    print_sanitized(&welcome(&cluster.file, cluster.plan.dev.mode, &cluster.plan.dir));
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        for (node, status) in cluster.newly_exited() {
            let line =
                format!("Node {node} has stopped ({status}). The others continue without it.");
            print_sanitized(&line);
        }
    }
}

fn welcome(cluster: &ClusterFile, mode: Mode, dir: &Path) -> String {
    let meaning = mode.description();
    let line = |node: &NodeEntry| format!("  node {}  {}/  (pid {})", node.id, node.url, node.pid);
    let nodes: Vec<_> = cluster.nodes.iter().map(line).collect();
    let console = cluster.nodes.first().map_or("", |node| &node.console);
    let etcd = cluster.nodes.first().and_then(|node| node.etcd.as_deref()).unwrap_or_default();
    let key = quoted(&dir.join(ADMINISTRATOR_KEY));
    let url = |index: usize| cluster.nodes.get(index).map_or("", |node| &node.url);
    let (ca, token) = (quoted(&cluster.ca), quoted(&dir.join(TOKEN)));
    format!(
        "Troika is serving, in {mode} mode: {meaning}.\n\n{}\n\n\
         A browser warns until it trusts {ca}, which is valid for localhost only.\n\
         Store a page through one node, and read it from another:\n\n  \
         echo hello | curl --cacert {ca} -u \":$(cat {token})\" -T - {}/hello.txt\n  \
         curl --cacert {ca} {}/hello.txt\n\n\
         etcd's clients can also use {etcd}, and sign in there with a certificate.\n\
         The console is at {console}/. Sign in with {key}.\n\
         Each node logs to node.log in its folder. Ctrl-C stops the cluster, and its pages are kept.",
        nodes.join("\n"),
        url(0),
        url(1),
    )
}

/// As short as it can be, and safe to paste into a shell.
fn quoted(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let near = path.strip_prefix(here).map(|near| Path::new(".").join(near));
    let text = near.as_deref().unwrap_or(path).display().to_string();
    match text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
