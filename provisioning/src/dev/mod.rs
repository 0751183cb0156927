//! `troika dev`: a whole cluster on this machine.

mod local_cluster;
mod node_process;
mod options;
mod plan;
mod sample_site;

use std::path::Path;
use std::time::Duration;

use troika_agent::Termination;
use troika_agent::terminal::print_line;
use troika_api::Mode;
use troika_attest::EvidenceVerifier;

use crate::NodeEntry;

pub use self::local_cluster::LocalCluster;
pub use self::options::DevOptions;
pub use self::plan::DevPlan;
use crate::ClusterFile;
use crate::authority::{ADMINISTRATOR_KEY, TOKEN};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub async fn run(options: DevOptions, verifier: &EvidenceVerifier) -> anyhow::Result<()> {
    let mut termination = Termination::watch()?;
    let plan = DevPlan::prepare(&options)?;
    let dir = plan.dir.clone();
    let mut cluster = LocalCluster::spawn(plan, &std::env::current_exe()?)?;
    let result = tokio::select! {
        () = termination.requested() => Ok(()),
        failed = serve(&mut cluster, &dir, !options.no_sample_site, verifier) => failed,
    };
    cluster.stop().await;
    result
}

async fn serve(
    cluster: &mut LocalCluster,
    dir: &Path,
    with_sample_site: bool,
    verifier: &EvidenceVerifier,
) -> anyhow::Result<()> {
    if cluster.is_new() {
        cluster.bootstrap(verifier).await?;
        cluster.await_ready().await?;
        cluster.create_shares().await?;
        if with_sample_site {
            sample_site::upload(&cluster.file).await?;
        }
        cluster.mark_bootstrapped()?;
    } else {
        cluster.resume().await?;
    }
    cluster.await_ready().await?;
    cluster.file.save_as(&dir.join(ClusterFile::NAME))?;
    print_line(&welcome(&cluster.file, cluster.mode(), dir));
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        for (node, status) in cluster.newly_exited() {
            print_line(&format!(
                "Node {node} has stopped ({status}). The others continue without it."
            ));
        }
    }
}

fn welcome(cluster: &ClusterFile, mode: Mode, dir: &Path) -> String {
    let meaning = mode.description();
    let line = |node: &NodeEntry| format!("  node {}  {}/  (pid {})", node.id, node.url, node.pid);
    let nodes: Vec<_> = cluster.nodes.iter().map(line).collect();
    let console = cluster.nodes.first().map_or("", |node| &node.console);
    let key = quoted(&dir.join(ADMINISTRATOR_KEY));
    let url = |index: usize| cluster.nodes.get(index).map_or("", |node| &node.url);
    let (ca, token) = (quoted(&cluster.ca), quoted(&dir.join(TOKEN)));
    format!(
        "Troika is serving, in {mode} mode: {meaning}.\n\n{}\n\n\
         A browser warns until it trusts {ca}, which is valid for localhost only.\n\
         Store a page through one node, and read it from another:\n\n  \
         echo hello | curl --cacert {ca} -u \":$(cat {token})\" -T - {}/hello.txt\n  \
         curl --cacert {ca} {}/hello.txt\n\n\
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
