//! Whether a signer is an administrator now. A node's sealed list is not enough for that: the node
//! may have been down or rolled back.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use troika_api::{AccessConfig, CommandError, PublicKey, Rights, SignedCommand};
use troika_attest::{Authorized, Error};
use troika_wire::NodeId;
use troika_wire::health::Phase;

use crate::{AdminService, gossip};

const VOTE_TIMEOUT: Duration = Duration::from_millis(500);
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// Several times as long as a node takes to follow a change.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

/// The keys that a node obeys. Anyone may ask for these, so they come without names.
pub type Signers = BTreeMap<PublicKey, Rights>;

pub fn signers_of(statutes: &AccessConfig) -> Signers {
    let recovery = statutes.recovery.map(|recovery| (recovery.signing_key, Rights::Admin));
    recovery
        .into_iter()
        .chain(statutes.administrators.iter().map(|one| (one.key, one.role)))
        .collect()
}

impl AdminService {
    /// By a vote. For a read this must come afterwards, because a host can hold the read back.
    pub(crate) async fn authorize_by_vote(
        &self,
        signed: &SignedCommand,
    ) -> Result<Authorized, CommandError> {
        self.follow().await?;
        Ok(self.keeper.vault().authorize(signed)?)
    }

    /// Returns whether a quorum answered at once.
    pub(crate) async fn try_to_follow(&self) -> Result<bool, CommandError> {
        Ok(self.standing.status()?.phase == Phase::Voting
            && matches!(timeout(VOTE_TIMEOUT, self.follow()).await, Ok(Ok(_))))
    }

    /// For what must work without a quorum: no peer that answers may know of a later removal.
    pub(crate) async fn ask_peers_about(
        &self,
        authorized: &Authorized,
    ) -> Result<(), CommandError> {
        let (revision, needed) = (self.known().revision, authorized.command.action.rights_needed());
        let has_removed = |(later, signers): &(u64, Signers)| {
            *later > revision && signers.get(&authorized.signed.administrator) < Some(&needed)
        };
        let lists = self.peers_administrators().await;
        match lists.iter().any(|(_, list)| list.as_ref().is_some_and(has_removed)) {
            true => Err(Error::NotAdministrator.into()),
            false => Ok(()),
        }
    }

    /// The nodes that do not show that they have sealed the administrators that are in force.
    pub(crate) async fn unconfirmed_nodes(&self) -> Result<Vec<NodeId>, CommandError> {
        let (now, deadline) = (self.follow().await?, Instant::now() + CONFIRMATION_TIMEOUT);
        let in_force = signers_of(&now.statutes);
        let is_current =
            |(revision, theirs): &(u64, Signers)| *revision > now.revision || *theirs == in_force;
        loop {
            let mut lists = self.peers_administrators().await;
            lists.retain(|(_, list)| !list.as_ref().is_some_and(is_current));
            if lists.is_empty() || Instant::now() > deadline {
                return Ok(lists.into_iter().map(|(node, _)| node).collect());
            }
            sleep(PAUSE).await;
        }
    }

    /// Each with the revision that it has sealed, if it answers.
    async fn peers_administrators(&self) -> Vec<(NodeId, Option<(u64, Signers)>)> {
        let nodes = (0..).map(NodeId).zip(&self.member.term.nodes);
        let asked = nodes.filter(|(node, _)| *node != self.member.node).map(async |(node, key)| {
            let answer = timeout(PEER_TIMEOUT, gossip::administrators_of(&self.keeper, key)).await;
            (node, answer.ok().and_then(Result::ok))
        });
        join_all(asked).await
    }
}
