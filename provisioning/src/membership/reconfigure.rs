//! Changing a running cluster's nodes, addresses, pillars and secrets.

use anyhow::{Context, Result, ensure};
use troika_agent::files;
use troika_api::{AdminAction, ClusterStatus, Genesis, PublicKey};
use troika_attest::{ClusterRequirements, EvidenceVerifier};
use troika_wire::Digest;

use super::joining::{address_book, review_evidence};
use super::{JoiningNode, NodeSpec, join_all_nodes};
use crate::authority::{TOKEN, new_token};
use crate::{AdminClient, AgentClient, MemberStatus, NodeEntry, is_rejected, print_note};

#[derive(Default)]
pub struct Reconfiguration<'a> {
    /// Nodes that are already members are skipped.
    pub add: &'a [NodeSpec],
    pub remove: Vec<PublicKey>,
    pub pillars: Option<u8>,
    pub rotates: bool,
    pub replaces_token: bool,
    pub is_approved: bool,
}

/// Records the addresses at which these members answered. No quorum is needed.
pub async fn update_addresses(admin: &mut AdminClient, members: Vec<JoiningNode>) -> Result<()> {
    let (changed, mut statuses) = (address_book(&members), Vec::new());
    for JoiningNode { agent, .. } in members {
        admin.verify_member(&agent)?;
        statuses.push(admin.fetch_status(agent, false).await?);
    }
    let is_other = |node: &&NodeEntry| node.key.is_some_and(|key| !changed.contains_key(&key));
    for other in admin.file.nodes.iter().filter(is_other) {
        if let Ok(agent) = admin.connect(other).await {
            statuses.extend(admin.fetch_status(agent, false).await.ok());
        }
    }
    admin.set_addresses(&mut statuses, changed).await
}

impl Reconfiguration<'_> {
    /// Waits until every node votes, and returns whether anything changed.
    pub async fn execute(
        self,
        admin: &mut AdminClient,
        verifier: &EvidenceVerifier,
    ) -> Result<bool> {
        let seen = admin.voted_status().await?;
        let connect = async |admin: &AdminClient| {
            let mut joining = admin.connect_and_claim(self.add).await?;
            joining.retain(|one| !seen.cluster.nodes.contains(&one.agent.key()));
            anyhow::Ok(joining)
        };
        let mut joining = connect(admin).await?;
        let nodes = self.next_nodes(&seen.cluster, &joining);
        let (term, pillars) =
            (seen.cluster.term + 1, self.pillars.unwrap_or(seen.cluster.settings.pillars));
        if nodes == seen.cluster.nodes && pillars == seen.cluster.settings.pillars && !self.rotates
        {
            return Ok(false);
        }
        seen.cluster.protocol.check_size(nodes.len())?;

        let history =
            seen.agent.history().context("the node has no valid configuration history")?;
        let Genesis { mode, isolation, .. } = history.genesis;
        let required =
            ClusterRequirements { mode, isolation, policy: &seen.cluster.access.policy.value };
        let is_approved = self.is_approved || joining.is_empty();
        review_evidence(&joining, required, verifier, is_approved)?;
        if !is_approved {
            // Reconnect, because an idle connection may have closed. `nodes` keeps the approved
            // keys.
            joining = connect(admin).await?;
        }
        let mut addresses = seen.cluster.access.addresses.value.clone();
        addresses.retain(|key, _| seen.cluster.nodes.contains(key));
        addresses.extend(address_book(&joining));
        join_all_nodes(&mut joining, &history, &addresses, &admin.key).await?;

        let owner_token = self.replaces_token.then(|| generate_token(admin)).transpose()?;
        let mut seen = admin.voted_status().await?;
        if seen.cluster.access.addresses.value != addresses {
            seen.cluster.serial = admin
                .broadcast(std::slice::from_mut(&mut seen), AdminAction::SetAddresses(addresses))
                .await?;
        }
        let action = AdminAction::Reconfigure { term, nodes: nodes.clone(), pillars, owner_token };
        send_reconfigure(admin, seen, action).await?;
        print_note(format_args!(
            "Term {term} (the new configuration) begins. Each node restarts, and new ones fetch the data."
        ));
        // If the response was lost, another administrator's command may have started this term.
        let is_as_requested = |MemberStatus { cluster, .. }: &MemberStatus| {
            (&cluster.nodes, cluster.settings.pillars) == (&nodes, pillars)
                && owner_token.is_none_or(|token| token == cluster.owner_token)
        };
        ensure!(
            admin.await_all_voting(term).await?.iter().all(is_as_requested),
            "another change was made at the same time; see `troika status`, and run this again"
        );
        if !joining.is_empty() {
            joining.iter().for_each(|node| admin.file.set_etcd_port(&node.agent.info));
            admin.file.save_as(&admin.path)?;
        }
        update_token_file(admin).map(|()| true)
    }

    /// A new node takes the id of a removed one, so that the others keep their ids if possible.
    fn next_nodes(&self, status: &ClusterStatus, joining: &[JoiningNode]) -> Vec<PublicKey> {
        let mut new = joining.iter().map(|one| one.agent.key());
        let kept =
            |key: &PublicKey| if self.remove.contains(key) { new.next() } else { Some(*key) };
        let mut nodes: Vec<_> = status.nodes.iter().filter_map(kept).collect();
        nodes.extend(new);
        nodes
    }
}

/// The node may restart before it responds, so after an error its configuration history is checked.
async fn send_reconfigure(
    admin: &AdminClient,
    MemberStatus { mut agent, cluster, .. }: MemberStatus,
    action: AdminAction,
) -> Result<()> {
    let error = match agent.send(&admin.sign_next(&cluster, action)?).await {
        Err(error) if !is_rejected(&error) => error,
        outcome => return outcome.map(drop),
    };
    let history = AgentClient::connect(&agent.url).await.ok().and_then(|again| again.history());
    let has_begun =
        history.is_some_and(|one| one.cluster() == admin.id && one.term().number > cluster.term);
    let advice = "the new configuration may or may not have begun; see `troika status`, and run this again if not";
    ensure!(has_begun, error.context(advice));
    Ok(())
}

/// The token is saved before it is sent, and stays in the file until the cluster has accepted it.
fn generate_token(admin: &mut AdminClient) -> Result<Digest> {
    let digest = Digest::of_bytes(admin.file.next_token.get_or_insert(new_token()?).as_bytes());
    admin.file.save_as(&admin.path).map(|()| digest)
}

/// `troika dev` keeps the token in a file of its own too.
fn update_token_file(admin: &AdminClient) -> Result<()> {
    let path = admin.path.with_file_name(TOKEN);
    match admin.path.with_file_name("dev.toml").exists() {
        true => files::write_atomically(&path, admin.file.token.as_bytes(), files::PRIVATE),
        false => Ok(()),
    }
}
