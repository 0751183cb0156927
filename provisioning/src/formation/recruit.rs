//! Claiming a node, judging its evidence, and having it join.

use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use tokio::time::{Instant, sleep};
use troika_api::{
    Action, Addresses, AttestationClaims, Blob, Compartments, ConfigHistory, Directory, Isolation,
    MembershipState,
};
use troika_attest::{Terms, Verifier};
use troika_platform::SigningKey;
use troika_wire::{Digest, Protocol};

use super::NodeSpec;
use crate::agent::{self, Agent};
use crate::attest::{enclave_in_words, platform_in_words};
use crate::commands::remark;

const RESTART_TIMEOUT: Duration = Duration::from_secs(180);
const PAUSE: Duration = Duration::from_millis(50);

pub struct Recruit {
    pub agent: Agent,
    pub addresses: Addresses,
    /// For the node's own HTTPS key.
    pub certificate_chain_pem: Option<String>,
}

/// A member of `cluster` is taken as it is, and any other node is claimed. Each node's enclave
/// confirms what its agent says of it.
pub async fn meet_all(
    nodes: &[NodeSpec],
    key: &SigningKey,
    cluster: Option<Digest>,
) -> anyhow::Result<Vec<Recruit>> {
    let mut recruits: Vec<Recruit> = Vec::new();
    for node in nodes {
        let mut agent = Agent::reach(&node.console()?).await?;
        let url = agent.url.clone();
        if let Some(twin) = recruits.iter().find(|other| other.agent.key() == agent.key()) {
            bail!("{} and {url} are the same node", twin.agent.url);
        }
        match (agent.info.standing, &node.code) {
            (MembershipState::Removed, _) => {
                bail!("{url} was removed from its cluster; empty its folder to use it again")
            }
            (MembershipState::Member, _) => {
                // Its standing is only its word, and no code is asked of a member.
                let is_ours = agent.lineage().is_some_and(|lineage| {
                    Some(lineage.cluster()) == cluster
                        && lineage.term().nodes.contains(&agent.key())
                });
                ensure!(is_ours, "{url} is a member of another cluster");
            }
            (MembershipState::Unclaimed, None) => {
                bail!("{url} is unclaimed; give the claim code that it shows")
            }
            (_, Some(code)) => agent.claim(code, key.public()?).await?,
            (_, None) => {}
        }
        let member_of = cluster.filter(|_| agent.info.standing == MembershipState::Member);
        agent.confirm_standing(key, member_of).await?;
        let addresses = node.addresses(&agent.info)?;
        recruits.push(Recruit { agent, addresses, certificate_chain_pem: None });
    }
    Ok(recruits)
}

impl Recruit {
    pub fn is_member(&self) -> bool {
        self.agent.info.standing == MembershipState::Member
    }

    pub fn examine(&self, terms: Terms, verifier: &Verifier) -> anyhow::Result<AttestationClaims> {
        let examined = verifier.examine(&self.agent.info.evidence, terms, SystemTime::now());
        examined.with_context(|| format!("{} is refused", self.agent.url))
    }

    pub fn present(&self, makeup: &AttestationClaims) {
        let mode = self.agent.info.evidence.identity.mode;
        let attested = if makeup.tcb.is_some() { "attested" } else { "not attested" };
        remark(format_args!(
            "{}: node key {}, {mode} mode, {attested}",
            self.agent.url,
            self.agent.key().short()
        ));
        makeup.enclaves.iter().for_each(|(role, enclave)| {
            remark(enclave_in_words(&format!("Enclave: {role}"), enclave))
        });
        makeup.tcb.iter().for_each(|tcb| remark(platform_in_words(tcb)));
    }
}

pub fn directory_of<'a>(recruits: impl IntoIterator<Item = &'a Recruit>) -> Directory {
    recruits.into_iter().map(|one| (one.agent.key(), one.addresses.clone())).collect()
}

/// A node that the lineage names becomes a member, and any other a candidate that asks at `addresses`.
pub async fn enlist(
    recruits: &mut [Recruit],
    lineage: &ConfigHistory,
    addresses: &Directory,
    key: &SigningKey,
) -> anyhow::Result<()> {
    // Lower nodes dial higher ones, so in this order every call is answered at once.
    for recruit in recruits.iter_mut().rev() {
        if recruit.is_member() {
            recruit.agent.confirm_standing(key, Some(lineage.cluster())).await?;
            continue;
        }
        let certificate_chain_pem = recruit.certificate_chain_pem.clone();
        let action = Action::Join {
            lineage: Blob::of(lineage),
            addresses: addresses.clone(),
            certificate_chain_pem,
        };
        let joined = recruit.agent.send(&agent::sign(key, None, 0, action)?).await;
        joined.with_context(|| format!("{} does not join", recruit.agent.url))?;
    }
    if (lineage.charter.protocol, lineage.charter.isolation)
        == (Protocol::SplitBft, Isolation::Split)
    {
        for recruit in recruits.iter().filter(|one| lineage.term().nodes.contains(&one.agent.key()))
        {
            await_orderers(&recruit.agent.url).await?;
        }
    }
    Ok(())
}

/// A new member starts again to have them, and its agent is silent meanwhile.
async fn await_orderers(url: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + RESTART_TIMEOUT;
    loop {
        match Agent::reach(url).await.map(|agent| agent.info.evidence.identity.replica) {
            Ok(Some(Compartments { splitbft: Some(_), .. })) => return Ok(()),
            _ if Instant::now() < deadline => sleep(PAUSE).await,
            _ => bail!(
                "{url} has joined, but SplitBFT's programs do not start there; its log says why"
            ),
        }
    }
}
