//! Forming a cluster: check each node's evidence, sign a charter, have the first node draw the
//! cluster's secret, and bring every node its copy.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use hyper::Method;
use openssl::pkey::PKey;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use troika_api::{
    COMMANDS_ROUTE, Charter, Command, CommandResult, EVIDENCE_ROUTE, Evidence, SignedCommand,
};
use troika_attest::{Terms, Verifier};
use troika_wire::{Digest, Settings};

use crate::NodeEntry;
use crate::authority::Authority;
use troika_agent::client::Client;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn form(
    client: &Client,
    authority: &Authority,
    nodes: &[NodeEntry],
    settings: Settings,
    terms: Terms<'_>,
    verifier: &Verifier,
) -> anyhow::Result<()> {
    let Terms { mode, isolation, policy } = terms;
    let mut members = Vec::new();
    for node in nodes {
        let evidence = evidence(client, node).await?;
        verifier
            .examine(&evidence, terms, SystemTime::now())
            .with_context(|| format!("node {} is refused", node.id))?;
        members.push(evidence);
    }
    let token_digest = Digest::of_bytes(authority.token.as_bytes());
    let administrator = authority.administrator.public()?;
    let charter = Charter {
        administrator,
        mode,
        isolation,
        policy: policy.clone(),
        members,
        settings,
        token_digest,
    };

    let command = async |node: &NodeEntry, unsigned: Command| {
        command(client, node, &authority.administrator.sign_command(unsigned)?).await
    };
    let founder = nodes.first().context("there are no nodes")?;
    let CommandResult::Founded(secrets) =
        command(founder, Command::Found { charter: charter.clone() }).await?
    else {
        bail!("node {} did not found the cluster", founder.id);
    };
    ensure!(secrets.len() == nodes.len(), "node {} left a member without the secret", founder.id);

    // Lower nodes dial higher ones, so in this order every call is answered at once.
    for ((node, member), secret) in nodes.iter().zip(&charter.members).zip(secrets).rev() {
        let tls_key = PKey::public_key_from_der(&member.identity.tls_key)?;
        let certificate_chain_pem =
            authority.certify(&format!("Troika node {}", node.id), &tls_key)?;
        command(node, Command::Join { charter: charter.clone(), secret, certificate_chain_pem })
            .await?;
    }
    Ok(())
}

pub async fn evidence(client: &Client, node: &NodeEntry) -> anyhow::Result<Evidence> {
    call(client, node, Method::GET, EVIDENCE_ROUTE, Vec::new()).await
}

pub async fn command(
    client: &Client,
    node: &NodeEntry,
    signed: &SignedCommand,
) -> anyhow::Result<CommandResult> {
    call(client, node, Method::POST, COMMANDS_ROUTE, serde_json::to_vec(signed)?).await
}

async fn call<T: DeserializeOwned>(
    client: &Client,
    node: &NodeEntry,
    method: Method,
    route: &str,
    body: Vec<u8>,
) -> anyhow::Result<T> {
    let exchange =
        async { client.connect(&node.console, None).await?.send(method, route, body).await };
    let response = timeout(CALL_TIMEOUT, exchange)
        .await
        .with_context(|| format!("node {} does not answer", node.id))??;
    if !response.status().is_success() {
        let body: serde_json::Value = serde_json::from_slice(response.body()).unwrap_or_default();
        bail!(
            "node {} refused: {}",
            node.id,
            body["error"].as_str().unwrap_or(response.status().as_str())
        );
    }
    serde_json::from_slice(response.body())
        .with_context(|| format!("node {} answered nonsense", node.id))
}
