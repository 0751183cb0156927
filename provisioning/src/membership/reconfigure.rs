//! Changing a running cluster's nodes, addresses, pillars and secrets.

use anyhow::{Context, ensure};
use troika_api::{AdminAction, ClusterStatus, Genesis, PublicKey};
use troika_attest::{ClusterRequirements, EvidenceVerifier};
use troika_wire::Digest;

use super::joining::directory_of;
use super::{JoiningNode, NodeSpec, connect_and_claim, join_all_nodes};
use crate::admin_client::{AdminClient, MemberStatus};
use crate::agent::AgentClient;
use crate::authority::{TOKEN, new_token};
use crate::commands::print_note;
use crate::context::confirm;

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
pub async fn update_addresses(
    admin_client: &mut AdminClient,
    members: Vec<JoiningNode>,
) -> anyhow::Result<()> {
    let (changed, mut statuses) = (directory_of(&members), Vec::new());
    for JoiningNode { agent, .. } in members {
        admin_client.verify_member(&agent)?;
        statuses.push(admin_client.fetch_status(agent, false).await?);
    }
    for other in admin_client
        .file
        .nodes
        .iter()
        .filter(|node| node.key.is_some_and(|key| !changed.contains_key(&key)))
    {
        if let Ok(agent) = admin_client.connect(other).await {
            statuses.extend(admin_client.fetch_status(agent, false).await.ok());
        }
    }
    admin_client.set_addresses(&mut statuses, changed).await
}

impl Reconfiguration<'_> {
    /// Waits until every node votes, and returns whether anything changed.
    pub async fn execute(
        self,
        admin_client: &mut AdminClient,
        verifier: &EvidenceVerifier,
    ) -> anyhow::Result<bool> {
        let seen = admin_client.voted_status().await?;
        let connect = async |admin_client: &AdminClient| {
            let mut joining =
                connect_and_claim(self.add, &admin_client.key, Some(admin_client.id)).await?;
            joining.retain(|one| !seen.cluster.nodes.contains(&one.agent.key()));
            anyhow::Ok(joining)
        };
        let mut joining = connect(admin_client).await?;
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
        for joiner in &joining {
            let terms =
                ClusterRequirements { mode, isolation, policy: &seen.cluster.access.policy.value };
            joiner.print_evidence(&joiner.verify_evidence(terms, verifier)?);
        }
        if !self.is_approved && !joining.is_empty() {
            confirm("Trust these nodes with the cluster's secrets?")?;
            // Reconnect, because an idle connection may have closed. `nodes` keeps the approved
            // keys.
            joining = connect(admin_client).await?;
        }
        let mut directory = seen.cluster.access.addresses.value.clone();
        directory.retain(|key, _| seen.cluster.nodes.contains(key));
        directory.extend(directory_of(&joining));
        join_all_nodes(&mut joining, &history, &directory, &admin_client.key).await?;

        let owner_token = self.replaces_token.then(|| generate_token(admin_client)).transpose()?;
        let mut seen = admin_client.voted_status().await?;
        if seen.cluster.access.addresses.value != directory {
            seen.cluster.serial = admin_client
                .broadcast(std::slice::from_mut(&mut seen), AdminAction::SetAddresses(directory))
                .await?;
        }
        let action = AdminAction::Reconfigure { term, nodes: nodes.clone(), pillars, owner_token };
        send_reconfigure(admin_client, seen, action).await?;
        print_note(format_args!(
            "Term {term} (the new configuration) begins. Each node restarts, and new ones fetch the data."
        ));
        // If the response was lost, another administrator's command may have started this term.
        let is_as_requested = |MemberStatus { cluster, .. }: &MemberStatus| {
            (&cluster.nodes, cluster.settings.pillars) == (&nodes, pillars)
                && owner_token.is_none_or(|token| token == cluster.owner_token)
        };
        ensure!(
            admin_client.await_all_voting(term).await?.iter().all(is_as_requested),
            "another change was made at the same time; see `troika status`, and run this again"
        );
        update_token_file(admin_client).map(|()| true)
    }

    /// A new node takes the id of a removed one, so that the others keep their ids if possible.
    fn next_nodes(&self, status: &ClusterStatus, joining: &[JoiningNode]) -> Vec<PublicKey> {
        let mut new = joining.iter().map(|one| one.agent.key());
        let kept = status
            .nodes
            .iter()
            .filter_map(|key| if self.remove.contains(key) { new.next() } else { Some(*key) });
        let mut nodes: Vec<_> = kept.collect();
        nodes.extend(new);
        nodes
    }
}

/// The node may restart before it responds, so after an error its configuration history is checked.
async fn send_reconfigure(
    admin_client: &AdminClient,
    MemberStatus { mut agent, cluster, .. }: MemberStatus,
    action: AdminAction,
) -> anyhow::Result<()> {
    let Err(error) =
        agent.send(&admin_client.sign(cluster.serial.saturating_add(1), action)?).await
    else {
        return Ok(());
    };
    if !crate::admin_client::is_rejected(&error) {
        let history = AgentClient::connect(&agent.url).await.ok().and_then(|again| again.history());
        let has_begun = history.is_some_and(|one| {
            one.cluster() == admin_client.id && one.term().number > cluster.term
        });
        ensure!(
            has_begun,
            error.context(
                "the new configuration may or may not have begun; see `troika status`, and run this again if not"
            )
        );
        return Ok(());
    }
    Err(error)
}

/// The token is saved before it is sent, and stays in the file until the cluster has accepted it.
fn generate_token(admin_client: &mut AdminClient) -> anyhow::Result<Digest> {
    let digest =
        Digest::of_bytes(admin_client.file.next_token.get_or_insert(new_token()?).as_bytes());
    admin_client.file.save_as(&admin_client.path).map(|()| digest)
}

/// `troika dev` keeps the token in a file of its own too.
fn update_token_file(admin_client: &AdminClient) -> anyhow::Result<()> {
    let path = admin_client.path.with_file_name(TOKEN);
    match admin_client.path.with_file_name("dev.toml").exists() {
        true => troika_agent::files::write_atomically(
            &path,
            admin_client.file.token.as_bytes(),
            troika_agent::files::PRIVATE,
        ),
        false => Ok(()),
    }
}
