//! Challenge-response requests to a peer. Each response is bound to the requester's nonce, so it
//! cannot be replayed.

use anyhow::{Context, Result, bail, ensure};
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
pub enum ChallengeResponse {
    Evidence {
        evidence: Box<Evidence>,
        /// The node is voting, or is waiting to be added.
        is_ready: bool,
        /// Derived from the exchange key, which exists only in the incarnation that the evidence
        /// describes. A signature would not prove that, because the node key survives restarts.
        proof: [u8; 32],
    },
    Administrators {
        revision: u64,
        signers: Signers,
        signature: Signature,
    },
}

pub fn respond(keystore: &Keystore, asked: Challenge, is_ready: bool) -> Option<ChallengeResponse> {
    let cluster = keystore.membership()?.history.cluster();
    Some(match asked {
        Challenge::Evidence(nonce) => {
            let evidence = Box::new(keystore.evidence().clone());
            let context = evidence_context(cluster, &evidence, is_ready);
            let proof = keystore.exchange_key.agree(&nonce, context).ok()?;
            ChallengeResponse::Evidence { evidence, is_ready, proof }
        }
        Challenge::Administrators(nonce) => {
            let (revision, signers) = sealed_administrators(keystore)?;
            let statement = signers_digest(cluster, nonce, revision, &signers);
            let signature = keystore.signing_key.sign(statement).ok()?;
            ChallengeResponse::Administrators { revision, signers, signature }
        }
    })
}

/// Fetches the evidence of the node's running incarnation. Fails if the node is not ready.
pub async fn fetch_evidence(keystore: &SharedKeystore, node: &PublicKey) -> Result<Evidence> {
    // Behind NAT a node may be unable to reach its own address.
    let own = keystore.lock().evidence().clone();
    if own.identity.node_key == *node {
        return Ok(own);
    }
    let nonce = ExchangeKey::generate()?;
    let (cluster, response) =
        super::challenge(keystore, node, Challenge::Evidence(nonce.public()?)).await?;
    let ChallengeResponse::Evidence { evidence, is_ready, proof } = response else {
        bail!(NOT_FRESH)
    };
    let is_that_node = evidence.identity.node_key == *node && is_self_signed(&evidence);
    ensure!(is_that_node, "another node answers at its address");
    let context = evidence_context(cluster, &evidence, is_ready);
    ensure!(nonce.agree(&evidence.identity.exchange_key, context)? == proof, NOT_FRESH);
    ensure!(is_ready, "it does not vote");
    Ok(*evidence)
}

/// Fetches the revision and the administrators of the config that the node has sealed. The node
/// needs no quorum to answer.
pub async fn fetch_administrators(
    keystore: &SharedKeystore,
    node: &PublicKey,
) -> Result<(u64, Signers)> {
    if keystore.lock().evidence().identity.node_key == *node {
        return sealed_administrators(&keystore.lock()).context("this node is in no cluster");
    }
    let nonce = random()?;
    let (cluster, response) =
        super::challenge(keystore, node, Challenge::Administrators(nonce)).await?;
    let ChallengeResponse::Administrators { revision, signers, signature } = response else {
        bail!(NOT_FRESH)
    };
    let statement = signers_digest(cluster, nonce, revision, &signers);
    ensure!(is_signed_by(node, statement, &signature), NOT_FRESH);
    Ok((revision, signers))
}

const NOT_FRESH: &str = "its answer is replayed or forged";

fn sealed_administrators(keystore: &Keystore) -> Option<(u64, Signers)> {
    let config = &keystore.membership()?.config;
    Some((config.revision, signers_of(&config.access)))
}

fn evidence_context(cluster: Digest, evidence: &Evidence, is_ready: bool) -> Digest {
    Digest::of("fresh-evidence", &(cluster, evidence, is_ready))
}

fn signers_digest(cluster: Digest, nonce: [u8; 32], revision: u64, signers: &Signers) -> Digest {
    Digest::of("sealed-administrators", &(cluster, nonce, revision, signers))
}
