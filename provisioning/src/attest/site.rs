//! `troika attest site`. The site's certificate is not checked: its evidence vouches for its key.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use clap::Args;
use tokio::time::timeout;
use troika_agent::client::Client;
use troika_api::SiteEvidence;
use troika_attest::{Verifier, is_imported_key, policy};

use super::requirements::{Requirements, caveat, refused};
use super::{show_enclave, show_platform};
use crate::commands::say;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Arguments {
    /// Any https:// address on the site
    url: String,
    #[command(flatten)]
    requirements: Requirements,
}

pub async fn run(
    Arguments { url, requirements }: Arguments,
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
    say(format_args!("Attested. The TLS key of this connection {origin}.{}", caveat(&required)))
}

async fn fetch(url: &str) -> anyhow::Result<(Vec<u8>, SiteEvidence)> {
    let mut connection = Client::unauthenticated()?.connect(url, None).await?;
    let response = connection.get_short("/_troika/evidence").await?;
    ensure!(response.status().is_success(), "{url} gives no evidence: {}", response.status());
    let site = serde_json::from_slice(response.body()).ok();
    Ok((
        connection.server_key,
        site.with_context(|| format!("{url} gives no evidence that can be read"))?,
    ))
}
