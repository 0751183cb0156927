//! Changing a running cluster's nodes, addresses, pillars and secrets.

use anyhow::{Context, ensure};
use troika_api::{Action, ClusterStatus, Genesis, PublicKey};
use troika_attest::{Terms, Verifier};
use troika_wire::Digest;

use super::recruit::directory_of;
use super::{NodeSpec, Recruit, enlist, meet_all};
use crate::admin_client::{AdminClient, Sighting};
use crate::agent::Agent;
use crate::authority::{TOKEN, new_token};
use crate::commands::remark;
use crate::setting::confirm;

#[derive(Default)]
pub struct Reshaping<'a> {
    /// Those that are members already are passed over.
    pub add: &'a [NodeSpec],
    pub remove: Vec<PublicKey>,
    pub pillars: Option<u8>,
    pub rotates: bool,
    pub replaces_token: bool,
    pub is_approved: bool,
}

/// Takes these as the addresses of whichever members answer there. It needs no quorum.
pub async fn readdress(steward: &mut AdminClient, members: Vec<Recruit>) -> anyhow::Result<()> {
    let (changed, mut sightings) = (directory_of(&members), Vec::new());
    for Recruit { agent, .. } in members {
        steward.check(&agent)?;
        sightings.push(steward.look(agent, false).await?);
    }
    for other in steward
        .file
        .nodes
        .iter()
        .filter(|node| node.key.is_some_and(|key| !changed.contains_key(&key)))
    {
        if let Ok(agent) = steward.reach(other).await {
            sightings.extend(steward.look(agent, false).await.ok());
        }
    }
    steward.set_addresses(&mut sightings, changed).await
}

impl Reshaping<'_> {
    /// Returns once every node votes, with whether anything had to change.
    pub async fn carry_out(
        self,
        steward: &mut AdminClient,
        verifier: &Verifier,
    ) -> anyhow::Result<bool> {
        let seen = steward.consult().await?;
        let meet = async |steward: &AdminClient| {
            let mut recruits = meet_all(self.add, &steward.key, Some(steward.id)).await?;
            recruits.retain(|one| !seen.cluster.nodes.contains(&one.agent.key()));
            anyhow::Ok(recruits)
        };
        let mut recruits = meet(steward).await?;
        let nodes = self.next_nodes(&seen.cluster, &recruits);
        let (term, pillars) =
            (seen.cluster.term + 1, self.pillars.unwrap_or(seen.cluster.settings.pillars));
        if nodes == seen.cluster.nodes && pillars == seen.cluster.settings.pillars && !self.rotates
        {
            return Ok(false);
        }
        seen.cluster.protocol.check_size(nodes.len())?;

        let lineage = seen.agent.lineage().context("the node has no lineage")?;
        let Genesis { mode, isolation, .. } = lineage.charter;
        for recruit in &recruits {
            let terms = Terms { mode, isolation, policy: &seen.cluster.statutes.policy.value };
            recruit.present(&recruit.examine(terms, verifier)?);
        }
        if !self.is_approved && !recruits.is_empty() {
            confirm("Trust these nodes with the cluster's secrets?")?;
            // An idle connection may have been closed meanwhile. `nodes` has the keys that were shown.
            recruits = meet(steward).await?;
        }
        let mut directory = seen.cluster.statutes.addresses.value.clone();
        directory.retain(|key, _| seen.cluster.nodes.contains(key));
        directory.extend(directory_of(&recruits));
        enlist(&mut recruits, &lineage, &directory, &steward.key).await?;

        let owner_token = self.replaces_token.then(|| draw_token(steward)).transpose()?;
        let mut seen = steward.consult().await?;
        if seen.cluster.statutes.addresses.value != directory {
            seen.cluster.serial = steward
                .proclaim(std::slice::from_mut(&mut seen), Action::SetAddresses(directory))
                .await?;
        }
        let action = Action::Reshape { term, nodes: nodes.clone(), pillars, owner_token };
        order(steward, seen, action).await?;
        remark(format_args!(
            "Term {term} begins. Each node starts again, and new ones fetch the data."
        ));
        // If the answer was lost, another administrator's order may have begun the term.
        let is_as_ordered = |Sighting { cluster, .. }: &Sighting| {
            (&cluster.nodes, cluster.settings.pillars) == (&nodes, pillars)
                && owner_token.is_none_or(|token| token == cluster.owner_token)
        };
        ensure!(
            steward.settle(term).await?.iter().all(is_as_ordered),
            "another change came in between; see `troika status`, and run this again"
        );
        keep_token_file(steward).map(|()| true)
    }

    /// A new node takes the id of one that leaves, so that the others keep theirs if they can.
    fn next_nodes(&self, status: &ClusterStatus, recruits: &[Recruit]) -> Vec<PublicKey> {
        let mut new = recruits.iter().map(|one| one.agent.key());
        let kept = status
            .nodes
            .iter()
            .filter_map(|key| if self.remove.contains(key) { new.next() } else { Some(*key) });
        let mut nodes: Vec<_> = kept.collect();
        nodes.extend(new);
        nodes
    }
}

/// The node may start again before its answer is out, so its lineage is asked too.
async fn order(
    steward: &AdminClient,
    Sighting { mut agent, cluster, .. }: Sighting,
    action: Action,
) -> anyhow::Result<()> {
    let Err(error) = agent.send(&steward.sign(cluster.serial.saturating_add(1), action)?).await
    else {
        return Ok(());
    };
    if !crate::admin_client::is_final(&error) {
        let lineage = Agent::reach(&agent.url).await.ok().and_then(|again| again.lineage());
        let has_begun = lineage
            .is_some_and(|one| one.cluster() == steward.id && one.term().number > cluster.term);
        ensure!(
            has_begun,
            error.context(
                "the term may or may not have begun; see `troika status`, and run this again if not"
            )
        );
        return Ok(());
    }
    Err(error)
}

/// It is on disk before the cluster hears of it, and stays until the cluster has it.
fn draw_token(steward: &mut AdminClient) -> anyhow::Result<Digest> {
    let digest = Digest::of_bytes(steward.file.next_token.get_or_insert(new_token()?).as_bytes());
    steward.file.save_as(&steward.path).map(|()| digest)
}

/// `troika dev` keeps the token in a file of its own too.
fn keep_token_file(steward: &AdminClient) -> anyhow::Result<()> {
    let path = steward.path.with_file_name(TOKEN);
    match steward.path.with_file_name("dev.toml").exists() {
        true => troika_agent::files::write_atomically(
            &path,
            steward.file.token.as_bytes(),
            troika_agent::files::PRIVATE,
        ),
        false => Ok(()),
    }
}
