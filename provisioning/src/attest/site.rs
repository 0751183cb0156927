//! `troika attest site`. The site's certificate is not checked, because the evidence binds its key.
//! Anyone can run genuine enclaves, so the node must also be a member of the expected cluster.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use tokio::time::timeout;
use troika_agent::client::HostHttpsClient;
use troika_agent::membership::{ExpectedCluster, verify_membership};
use troika_api::SiteEvidence;
use troika_attest::{is_imported_key, policy};
use troika_wire::Digest;

use super::requirements::{PolicyFlags, parse_digest, refused};
use super::{describe_enclave, describe_platform};
use crate::{CliContext, ClusterFile, print_line};

const TIMEOUT: Duration = Duration::from_secs(15);
/// Generous, because the configuration history grows with each reconfiguration.
const EVIDENCE_BYTES_MAX: usize = 4 * 1024 * 1024;

#[derive(Args)]
pub struct AttestSiteArgs {
    /// Any https:// address on the site
    url: String,
    /// The id of the cluster that must serve the site [default: the id in the cluster file]
    #[arg(long, value_name = "HEX", value_parser = parse_digest)]
    cluster_id: Option<Digest>,
    #[command(flatten)]
    requirements: PolicyFlags,
}

pub async fn run(context: &CliContext, arguments: AttestSiteArgs) -> Result<()> {
    let AttestSiteArgs { url, cluster_id, requirements } = arguments;
    let required = requirements.policy()?;
    let fetched = timeout(TIMEOUT, fetch(&url)).await;
    let (server_key, site) = fetched.with_context(|| format!("{url} does not answer"))??;
    let claims =
        context.verifier.verify_evidence(&site.evidence, SystemTime::now()).map_err(refused)?;
    let origin = if site.evidence.identity.tls_key == server_key {
        "was made inside the enclave"
    } else if is_imported_key(&site, &server_key) {
        "is held by the enclave, but was imported or made on another node. Whoever imported a key may hold it too"
    } else {
        bail!(
            "refused: the evidence is for another TLS key, so the connection to the node is being intercepted"
        );
    };

    let mode = site.evidence.identity.mode;
    for (role, enclave) in &claims.enclaves {
        let simulated = if claims.tcb.is_none() { ", simulated and self-reported" } else { "" };
        print_line(describe_enclave(&format!("Enclave: {role}{simulated}"), enclave))?;
    }
    let Some(tcb) = &claims.tcb else { bail!("not attested: the node runs in {mode} mode") };
    print_line(describe_platform(tcb))?;
    policy::check(&required, &claims).map_err(refused)?;
    let cluster = hex::encode(check_cluster(&site, cluster_id, &context.cluster)?.0);
    print_line(format_args!(
        "Attested. The node is a member of cluster {cluster}. The TLS key of this connection {origin}."
    ))
}

fn check_cluster(site: &SiteEvidence, id: Option<Digest>, path: &Path) -> Result<Digest> {
    let verify = |expected| {
        verify_membership(&site.evidence, site.cluster, site.history.as_ref(), expected)
            .map_err(|why| anyhow!("refused: {why}"))
    };
    let actual = verify(None)?;
    let expected = match id {
        Some(cluster) => Some(ExpectedCluster { cluster, term: 0, nodes: Vec::new() }),
        None if path.exists() => ClusterFile::load(path)?.expected_cluster(),
        None => None,
    };
    let expected = expected.context(
        "refused: anyone can run genuine enclaves, so name the site's cluster with --cluster-id or --cluster. Get the id from its operator, and not from the site",
    )?;
    ensure!(
        actual == expected.cluster,
        "refused: the node is a member of cluster {}, not of {}",
        hex::encode(actual.0),
        hex::encode(expected.cluster.0)
    );
    verify(Some(&expected))
}

async fn fetch(url: &str) -> Result<(Vec<u8>, SiteEvidence)> {
    let mut connection = HostHttpsClient::unauthenticated()?.connect(url, None).await?;
    let response = connection.get_within("/_troika/evidence", EVIDENCE_BYTES_MAX).await?;
    ensure!(response.status().is_success(), "{url} gives no evidence: {}", response.status());
    let site = serde_json::from_slice(response.body()).ok();
    let site = site.with_context(|| format!("{url} gives no evidence that can be read"))?;
    Ok((connection.server_key, site))
}
