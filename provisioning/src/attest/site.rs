//! `troika attest site`. The site's certificate is not checked: its evidence vouches for its key.
//! Anyone can run genuine enclaves, so the node must also be a member of the expected cluster.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use clap::Args;
use hyper::Request;
use tokio::time::timeout;
use troika_agent::client::{Client, whole};
use troika_api::{ConfigHistory, SiteEvidence};
use troika_attest::{Verifier, is_imported_key, policy};
use troika_wire::Digest;

use super::requirements::{Requirements, digest, refused};
use super::{show_enclave, show_platform};
use crate::ClusterFile;
use crate::commands::say;

const TIMEOUT: Duration = Duration::from_secs(15);
/// The lineage grows with each term.
const EVIDENCE_BYTES_MAX: usize = 4 * 1024 * 1024;

#[derive(Args)]
pub struct Arguments {
    /// Any https:// address on the site
    url: String,
    /// The cluster that must serve it [default: the one in the cluster's file]
    #[arg(long, value_name = "HEX", value_parser = digest)]
    cluster_id: Option<Digest>,
    #[command(flatten)]
    requirements: Requirements,
}

pub async fn run(
    Arguments { url, cluster_id, requirements }: Arguments,
    cluster_file: &Path,
    verifier: &Verifier,
) -> anyhow::Result<()> {
    let required = requirements.policy()?;
    let fetched = timeout(TIMEOUT, fetch(&url)).await;
    let (server_key, site) = fetched.with_context(|| format!("{url} does not answer"))??;
    let makeup = verifier.read(&site.evidence, SystemTime::now()).map_err(refused)?;
    let origin = if site.evidence.identity.tls_key == server_key {
        "was made inside the enclave"
    } else if is_imported_key(&site, &server_key) {
        "is held by the enclave, but was imported or made on another node. Whoever imported a key may hold it too"
    } else {
        bail!(
            "refused: the evidence is for another TLS key, so something stands between here and the node"
        );
    };

    let mode = site.evidence.identity.mode;
    for (role, enclave) in &makeup.enclaves {
        let simulated = if makeup.tcb.is_none() { ", simulated and by its own word" } else { "" };
        show_enclave(&format!("Enclave: {role}{simulated}"), enclave)?;
    }
    let Some(tcb) = &makeup.tcb else { bail!("not attested: the node runs in {mode} mode") };
    show_platform(tcb)?;
    policy::check(&required, &makeup).map_err(refused)?;
    let cluster = hex::encode(check_cluster(&site, cluster_id, cluster_file)?.0);
    say(format_args!(
        "Attested. The node is a member of cluster {cluster}. The TLS key of this connection {origin}."
    ))
}

/// The lineage must bear out the node's word, which any enclave could give.
fn check_cluster(site: &SiteEvidence, id: Option<Digest>, path: &Path) -> anyhow::Result<Digest> {
    let key = site.evidence.identity.node_key;
    let lineage = site.lineage.as_ref().and_then(|blob| blob.decode::<ConfigHistory>().ok());
    let lineage = lineage.filter(|one| one.verify().is_some() && one.term().nodes.contains(&key));
    let lineage = lineage.filter(|one| site.cluster == Some(one.cluster()));
    let lineage =
        lineage.context("refused: the node cannot show that it is a member of a cluster")?;
    let (actual, term) = (lineage.cluster(), lineage.term().number);

    let file = (id.is_none() && path.exists()).then(|| ClusterFile::load(path)).transpose()?;
    let expected = id.or(file.as_ref().and_then(|file| file.id)).context(
        "refused: anyone can run genuine enclaves, so name the site's cluster with --cluster-id or --cluster. Get the id from its operator, and not from the site",
    )?;
    ensure!(
        actual == expected,
        "refused: the node is a member of cluster {}, not of {}",
        hex::encode(actual.0),
        hex::encode(expected.0)
    );
    // A lineage proves itself, but a removed node could show one that ends early.
    let is_current = file
        .is_none_or(|file| term >= file.term || file.nodes.iter().any(|one| one.key == Some(key)));
    ensure!(is_current, "refused: the node has been removed from the cluster");
    Ok(actual)
}

async fn fetch(url: &str) -> anyhow::Result<(Vec<u8>, SiteEvidence)> {
    let mut connection = Client::unauthenticated()?.connect(url, None).await?;
    let request = Request::get("/_troika/evidence").body(whole(""))?;
    let response = connection.exchange_within(request, EVIDENCE_BYTES_MAX).await?;
    ensure!(response.status().is_success(), "{url} gives no evidence: {}", response.status());
    let site = serde_json::from_slice(response.body()).ok();
    Ok((
        connection.server_key,
        site.with_context(|| format!("{url} gives no evidence that can be read"))?,
    ))
}
