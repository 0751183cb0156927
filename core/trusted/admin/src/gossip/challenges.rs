//! Asking a peer for something that it must say now. Each answer is bound to the asker's nonce, so
//! one that was recorded earlier is of no use.

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use troika_api::{Evidence, PublicKey, Signature};
use troika_attest::{Keystore, SharedKeystore, is_self_signed};
use troika_platform::{ExchangeKey, is_signed_by, random};
use troika_wire::Digest;

use crate::authorization::{Signers, signers_of};

#[derive(Serialize, Deserialize)]
pub enum Challenge {
    /// The nonce is an X25519 key.
    Evidence(PublicKey),
    Administrators([u8; 32]),
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Evidence {
        evidence: Box<Evidence>,
        /// It votes, or waits to be added.
        is_ready: bool,
        /// Agreed with the exchange key, which ends with the incarnation that the evidence is of.
        /// A signature would not show that: the node key outlives it.
        proof: [u8; 32],
    },
    Administrators {
        revision: u64,
        signers: Signers,
        signature: Signature,
    },
}

pub fn respond(vault: &Keystore, challenge: Challenge, is_ready: bool) -> Option<Response> {
    let cluster = vault.enrolment()?.lineage.cluster();
    Some(match challenge {
        Challenge::Evidence(nonce) => {
            let evidence = Box::new(vault.evidence().clone());
            let context = evidence_context(cluster, &evidence, is_ready);
            let proof = vault.exchange_key.agree(&nonce, context).ok()?;
            Response::Evidence { evidence, is_ready, proof }
        }
        Challenge::Administrators(nonce) => {
            let (revision, signers) = sealed_administrators(vault)?;
            let statement = administrators_statement(cluster, nonce, revision, &signers);
            let signature = vault.signing_key.sign(statement).ok()?;
            Response::Administrators { revision, signers, signature }
        }
    })
}

/// That of the incarnation that runs now, if it is ready.
pub async fn evidence_of(keeper: &SharedKeystore, node: &PublicKey) -> anyhow::Result<Evidence> {
    // Behind NAT a node may be unable to reach its own address.
    let own = keeper.vault().evidence().clone();
    if own.identity.node_key == *node {
        return Ok(own);
    }
    let nonce = ExchangeKey::generate()?;
    let (cluster, response) =
        super::challenge(keeper, node, Challenge::Evidence(nonce.public()?)).await?;
    let Response::Evidence { evidence, is_ready, proof } = response else { bail!(NOT_FRESH) };
    ensure!(
        evidence.identity.node_key == *node && is_self_signed(&evidence),
        "another node answers at its address"
    );
    let context = evidence_context(cluster, &evidence, is_ready);
    ensure!(nonce.agree(&evidence.identity.exchange_key, context)? == proof, NOT_FRESH);
    ensure!(is_ready, "it does not vote");
    Ok(*evidence)
}

/// The revision of the government that the node has sealed, and who may command it.
/// The node needs no quorum to answer.
pub async fn administrators_of(
    keeper: &SharedKeystore,
    node: &PublicKey,
) -> anyhow::Result<(u64, Signers)> {
    if keeper.vault().evidence().identity.node_key == *node {
        return sealed_administrators(&keeper.vault()).context("this node is in no cluster");
    }
    let nonce = random()?;
    let (cluster, response) =
        super::challenge(keeper, node, Challenge::Administrators(nonce)).await?;
    let Response::Administrators { revision, signers, signature } = response else {
        bail!(NOT_FRESH)
    };
    let statement = administrators_statement(cluster, nonce, revision, &signers);
    ensure!(is_signed_by(node, statement, &signature), NOT_FRESH);
    Ok((revision, signers))
}

const NOT_FRESH: &str = "its answer is replayed or forged";

fn sealed_administrators(vault: &Keystore) -> Option<(u64, Signers)> {
    let government = &vault.enrolment()?.government;
    Some((government.revision, signers_of(&government.statutes)))
}

fn evidence_context(cluster: Digest, evidence: &Evidence, is_ready: bool) -> Digest {
    Digest::of("fresh-evidence", &(cluster, evidence, is_ready))
}

fn administrators_statement(
    cluster: Digest,
    nonce: [u8; 32],
    revision: u64,
    signers: &Signers,
) -> Digest {
    Digest::of("sealed-administrators", &(cluster, nonce, revision, signers))
}
