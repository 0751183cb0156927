//! Client libraries for Python and Java, with the programs in `tests/cluster/clients`.

use troika_cluster_tests::Cluster;

use super::{etcd_urls, installed_clients, shell};
use crate::TestResult;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");

async fn cluster_with_certificate() -> anyhow::Result<Cluster> {
    let cluster = Cluster::start().await?;
    cluster
        .troika(&["token", "create", "app", "--write", "--keys", "", "--certificate", "client"])
        .await?;
    Ok(cluster)
}

#[tokio::test]
#[ignore = "needs `tools/install clients`"]
async fn python_etcd3_and_etcd3gw_work() -> TestResult {
    let cluster = cluster_with_certificate().await?;
    let (urls, ca, clients) =
        (etcd_urls(&cluster), cluster.file.ca.display(), installed_clients()?);
    let port = urls.rsplit(':').next().unwrap();
    let python = format!("timeout 300 '{clients}/python/bin/python' '{SOURCES}/test_python.py'");
    shell(&cluster, &format!("PORT={port} CA='{ca}' {python}")).await.map(drop)
}

#[tokio::test]
#[ignore = "needs `tools/install clients`"]
async fn jetcds_watch_lock_and_election_work() -> TestResult {
    let cluster = cluster_with_certificate().await?;
    let (urls, ca, clients) =
        (etcd_urls(&cluster), cluster.file.ca.display(), installed_clients()?);
    let java = format!("timeout 300 java -cp '{clients}/java/*' '{SOURCES}/jetcd/JetcdTest.java'");
    shell(&cluster, &format!("{java} '{ca}' {urls}")).await.map(drop)
}
