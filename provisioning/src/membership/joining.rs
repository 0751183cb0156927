//! Claims a node, verifies its evidence, and makes it join a cluster.

use std::io::IsTerminal;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use troika_api::{
    AddressBook, Addresses, AdminAction, AttestationClaims, Blob, Compartments, ConfigHistory,
    Isolation, MembershipState,
};
use troika_attest::{ClusterRequirements, EvidenceVerifier};
use troika_platform::SigningKey;
use troika_wire::{Digest, Protocol};

use super::NodeSpec;
use crate::admin_client::retry_for;
use crate::attest::{describe_enclave, describe_platform};
use crate::{AdminClient, AgentClient, agent, print_note};

const RESTART_TIMEOUT: Duration = Duration::from_secs(180);

pub struct JoiningNode {
    pub agent: AgentClient,
    pub addresses: Addresses,
    /// The certificate for the node's own HTTPS key.
    pub certificate_chain_pem: Option<String>,
}

/// Connects to the nodes, and claims those that are not members of `cluster`. Each node's enclave
/// confirms the membership state that its agent reports.
pub async fn connect_and_claim(
    nodes: &[NodeSpec],
    key: &SigningKey,
    cluster: Option<Digest>,
) -> Result<Vec<JoiningNode>> {
    let mut joining: Vec<JoiningNode> = Vec::new();
    for node in nodes {
        let mut agent = AgentClient::connect(&node.console()?).await?;
        let url = agent.url.clone();
        if let Some(duplicate) = joining.iter().find(|other| other.agent.key() == agent.key()) {
            bail!("{} and {url} are the same node", duplicate.agent.url);
        }
        match (agent.info.membership, &node.code) {
            (MembershipState::Removed, _) => {
                bail!("{url} was removed from its cluster; empty its folder to use it again")
            }
            (MembershipState::Member, _) => {
                // Members need no claim code, so the reported state must be verified.
                let is_ours = agent.history().is_some_and(|history| {
                    Some(history.cluster()) == cluster
                        && history.term().nodes.contains(&agent.key())
                });
                ensure!(is_ours, "{url} is a member of another cluster");
            }
            (MembershipState::Unclaimed, None) => {
                bail!("{url} is unclaimed; give the claim code that it shows")
            }
            (_, Some(code)) => agent.claim(code, key.public()?).await?,
            (_, None) => {}
        }
        let member_of = cluster.filter(|_| agent.info.membership == MembershipState::Member);
        agent.confirm_membership(key, member_of).await?;
        let addresses = node.addresses(&agent.info)?;
        joining.push(JoiningNode { agent, addresses, certificate_chain_pem: None });
    }
    Ok(joining)
}

impl AdminClient {
    pub async fn connect_and_claim(&self, nodes: &[NodeSpec]) -> Result<Vec<JoiningNode>> {
        connect_and_claim(nodes, &self.key, Some(self.id)).await
    }
}

impl JoiningNode {
    pub fn is_member(&self) -> bool {
        self.agent.info.membership == MembershipState::Member
    }

    pub fn verify_evidence(
        &self,
        required: ClusterRequirements,
        verifier: &EvidenceVerifier,
    ) -> Result<AttestationClaims> {
        let verified = verifier.appraise(&self.agent.info.evidence, required, SystemTime::now());
        verified.with_context(|| format!("{} is refused", self.agent.url))
    }
}

/// Verifies and prints the nodes' evidence. Unless `is_approved`, the operator must approve it.
pub fn review_evidence(
    nodes: &[JoiningNode],
    required: ClusterRequirements,
    verifier: &EvidenceVerifier,
    is_approved: bool,
) -> Result<()> {
    for node in nodes {
        let claims = node.verify_evidence(required, verifier)?;
        let mode = node.agent.info.evidence.identity.mode;
        let attested = if claims.tcb.is_some() { "attested" } else { "not attested" };
        let (url, key) = (&node.agent.url, node.agent.key().short());
        print_note(format_args!("{url}: node key {key}, {mode} mode, {attested}"));
        for (role, enclave) in &claims.enclaves {
            print_note(describe_enclave(&format!("Enclave: {role}"), enclave));
        }
        claims.tcb.iter().for_each(|tcb| print_note(describe_platform(tcb)));
    }
    if !is_approved {
        let input = std::io::stdin();
        ensure!(
            input.is_terminal(),
            "there is no terminal to ask for approval; pass --yes to approve"
        );
        print_note("Trust these nodes with the cluster's secrets? [y/N]");
        let answer = input.lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "not approved");
    }
    Ok(())
}

pub fn address_book(joining: &[JoiningNode]) -> AddressBook {
    joining.iter().map(|one| (one.agent.key(), one.addresses.clone())).collect()
}

/// A node that `history` lists becomes a member. Any other becomes a candidate, and contacts the
/// members at `addresses`.
pub async fn join_all_nodes(
    joining: &mut [JoiningNode],
    history: &ConfigHistory,
    addresses: &AddressBook,
    key: &SigningKey,
) -> Result<()> {
    // Lower ids dial higher ones, so in reverse order every connection succeeds at once.
    for joiner in joining.iter_mut().rev() {
        if joiner.is_member() {
            joiner.agent.confirm_membership(key, Some(history.cluster())).await?;
            continue;
        }
        let action = AdminAction::Join {
            history: Blob::encode(history),
            addresses: addresses.clone(),
            certificate_chain_pem: joiner.certificate_chain_pem.clone(),
        };
        let joined = joiner.agent.send(&agent::sign(key, None, 0, action)?).await;
        joined.with_context(|| format!("{} does not join", joiner.agent.url))?;
    }
    if (history.genesis.protocol, history.genesis.isolation)
        == (Protocol::SplitBft, Isolation::Split)
    {
        for joiner in joining.iter().filter(|one| history.term().nodes.contains(&one.agent.key())) {
            await_ordering_compartments(&joiner.agent.url).await?;
        }
    }
    Ok(())
}

/// A new member restarts to launch these compartments, and its agent does not respond meanwhile.
async fn await_ordering_compartments(url: &str) -> Result<()> {
    let check = async || match AgentClient::connect(url).await?.info.evidence.identity.replica {
        Some(Compartments { splitbft: Some(_), .. }) => Ok(()),
        _ => bail!("they have not started"),
    };
    retry_for(RESTART_TIMEOUT, check).await.ok().with_context(|| {
        format!("{url} has joined, but SplitBFT's programs do not start there; its log says why")
    })
}
