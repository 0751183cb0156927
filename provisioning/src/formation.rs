//! Forming a cluster: check each node's evidence, sign a charter, have the first node draw the
//! cluster's secret, and bring every node its copy.

use anyhow::{Context, bail, ensure};
use hyper::Method;
use openssl::pkey::PKey;
use serde::de::DeserializeOwned;
use troika_api::{COMMANDS_ROUTE, Charter, Command, CommandResult, EVIDENCE_ROUTE, Evidence, Mode};
use troika_attest::verify_evidence;
use troika_wire::{Digest, Settings};

use crate::NodeEntry;
use crate::authority::Authority;
use crate::https::Client;

pub async fn form(
    client: &Client,
    authority: &Authority,
    nodes: &[NodeEntry],
    settings: Settings,
) -> anyhow::Result<()> {
    let mode = Mode::Native;
    let mut members = Vec::new();
    for node in nodes {
        let evidence = evidence(client, node).await?;
        verify_evidence(&evidence, mode).with_context(|| format!("node {} is refused", node.id))?;
        members.push(evidence);
    }
    let token_digest = Digest::of_bytes(authority.token.as_bytes());
    let charter = Charter { mode, members, settings, token_digest };

    let command = async |node: &NodeEntry, command: Command| {
        let body = serde_json::to_vec(&authority.administrator.sign_command(command)?)?;
        call::<CommandResult>(client, node, Method::POST, COMMANDS_ROUTE, body).await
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

async fn call<T: DeserializeOwned>(
    client: &Client,
    node: &NodeEntry,
    method: Method,
    route: &str,
    body: Vec<u8>,
) -> anyhow::Result<T> {
    let response = client.connect(&node.console, None).await?.send(method, route, body).await?;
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
