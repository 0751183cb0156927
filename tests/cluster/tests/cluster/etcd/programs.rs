//! Runs other programs in a cluster's sandbox.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, ensure};
use tokio::process::{Child, Command};
use troika_cluster_tests::Cluster;

use crate::TestResult;

fn command(cluster: &Cluster, line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", line]).env("no_proxy", "*").current_dir(cluster.sandbox.dir.path());
    command.kill_on_drop(true);
    command
}

/// Returns the command's stdout, or fails with its stderr.
pub async fn shell(cluster: &Cluster, line: &str) -> anyhow::Result<String> {
    let output = command(cluster, line).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

/// Repeats a command for up to three minutes, until it succeeds. A failure shows the servers' logs.
pub async fn retry(cluster: &Cluster, line: &str) -> TestResult {
    let script = format!(
        "deadline=$(($(date +%s) + 180))
        until ({line}) 2>errors; do
            [ $(date +%s) -lt $deadline ] || {{ tail -n 20 errors *.log >&2; exit 1; }}
            sleep 1
        done"
    );
    shell(cluster, &script).await.map(drop).with_context(|| line.to_owned())
}

/// Starts a server, which writes to NAME.log and is killed when the result is dropped.
pub fn serve(cluster: &Cluster, name: &str, line: &str) -> anyhow::Result<Child> {
    let log = File::create(cluster.sandbox.dir.path().join(format!("{name}.log")))?;
    Ok(command(cluster, &format!("exec {line}")).stdout(log.try_clone()?).stderr(log).spawn()?)
}

pub fn installed_clients() -> anyhow::Result<String> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/clients");
    Ok(dir.canonicalize().context("run `tools/install clients` first")?.display().to_string())
}

/// The URLs of all nodes' etcd ports, separated by commas.
pub fn etcd_urls(cluster: &Cluster) -> String {
    Vec::from_iter(cluster.file.nodes.iter().filter_map(|node| node.etcd.as_deref())).join(",")
}

/// The certificate is in the folder `client`, and may write all keys.
pub async fn cluster_with_certificate() -> anyhow::Result<Cluster> {
    let cluster = Cluster::start().await?;
    cluster
        .troika(&["token", "create", "app", "--write", "--keys", "", "--certificate", "client"])
        .await?;
    Ok(cluster)
}
