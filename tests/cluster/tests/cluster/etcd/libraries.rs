//! Client libraries for Python and Java, with the programs in `tests/cluster/clients`.

use super::{cluster_with_certificate, etcd_urls, installed_clients, shell};
use crate::TestResult;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");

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
