//! The storage tests of k8s.io/apiserver, each against a new cluster.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{cluster_with_certificate, etcd_urls, installed_clients, start};
use crate::TestResult;

#[tokio::test]
#[ignore = "needs `tools/install clients`"]
async fn kubernetes_storage_tests_pass() -> TestResult {
    let mut command = Command::new(format!("{}/storage-tests", installed_clients()?));
    let (mut child, mut printed) = start(command.args(["-test.v", "-test.timeout=30m"]))?;
    let (mut report, mut clusters) = (String::new(), BTreeMap::new());
    while let Some(line) = printed.next_line().await? {
        if line == "START CLUSTER" {
            let cluster = cluster_with_certificate().await?;
            let (dir, urls) =
                (cluster.sandbox.dir.path().display().to_string(), etcd_urls(&cluster));
            let answer = json!({ "dir": dir, "ca": cluster.file.ca, "endpoints": Vec::from_iter(urls.split(',')) });
            child.stdin.as_mut().unwrap().write_all(format!("{answer}\n").as_bytes()).await?;
            clusters.insert(dir, cluster);
        } else if let Some(dir) = line.strip_prefix("STOP CLUSTER ") {
            clusters.remove(dir);
        } else {
            println!("{line}");
            report += &line;
        }
    }
    ensure!(child.wait().await?.success() && report.contains("--- PASS: TestWatch "));
    Ok(())
}
