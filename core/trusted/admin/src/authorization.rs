//! Checks that a signer is currently an administrator. A node's sealed list is not enough, because
//! the node may have been down or rolled back.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use troika_api::{AccessConfig, AdminRights, PublicKey, SignedCommand};
use troika_attest::{AttestError, AuthorizedCommand};
use troika_wire::NodeId;
use troika_wire::health::Phase;

use crate::{AdminOutput, AdminService, Result};

const VOTE_TIMEOUT: Duration = Duration::from_millis(500);
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// Several times as long as a node takes to apply a config change.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The keys whose commands a node accepts. Anyone may request this list, so it has no names.
pub type Signers = BTreeMap<PublicKey, AdminRights>;

pub fn signers_of(access: &AccessConfig) -> Signers {
    let recovery = access.recovery.map(|recovery| (recovery.signing_key, AdminRights::Admin));
    let administrators = access.administrators.iter().map(|one| (one.key, one.role));
    recovery.into_iter().chain(administrators).collect()
}

impl AdminService {
    /// Authorizes against the voted config. Call this after a read, because a host can delay the
    /// read.
    pub async fn authorize_by_vote(&self, signed: &SignedCommand) -> Result<()> {
        self.refresh_config().await?;
        Ok(self.keystore.lock().authorize(signed).map(drop)?)
    }

    /// Returns whether a quorum answered at once.
    pub async fn try_refresh_config(&self) -> Result<bool> {
        Ok(self.node_status().await?.phase == Phase::Voting
            && matches!(self.io.timeout(VOTE_TIMEOUT, self.refresh_config()).await, Some(Ok(_))))
    }

    /// For commands that must work without a quorum. Fails if a reachable peer has a later config
    /// in which the signer lacks the needed rights.
    pub async fn check_signer_with_peers(&self, signer: &AuthorizedCommand) -> Result<()> {
        let revision = self.known_config().revision;
        let needed = signer.command.action.rights_needed();
        let has_removed = |(later, signers): &(u64, Signers)| {
            *later > revision && signers.get(&signer.signed.administrator) < Some(&needed)
        };
        let lists = self.peers_administrators().await;
        match lists.iter().any(|(_, list)| list.as_ref().is_some_and(has_removed)) {
            true => Err(AttestError::NotAdministrator.into()),
            false => Ok(()),
        }
    }

    /// The nodes that have not proved that they have sealed the current list of administrators.
    pub async fn unconfirmed_nodes(&self) -> Result<Vec<NodeId>> {
        let (now, deadline) = (self.refresh_config().await?, self.io.now() + CONFIRMATION_TIMEOUT);
        let in_force = signers_of(&now.access);
        let is_current =
            |(revision, theirs): &(u64, Signers)| *revision > now.revision || *theirs == in_force;
        loop {
            let mut lists = self.peers_administrators().await;
            lists.retain(|(_, list)| !list.as_ref().is_some_and(is_current));
            if lists.is_empty() || self.io.now() > deadline {
                return Ok(lists.into_iter().map(|(node, _)| node).collect());
            }
            self.io.sleep(POLL_INTERVAL).await;
        }
    }

    /// Each peer's sealed revision and administrators, or `None` if the peer does not answer.
    async fn peers_administrators(&self) -> Vec<(NodeId, Option<(u64, Signers)>)> {
        let nodes = (0..).map(NodeId).zip(&self.member.term.nodes);
        let asked = nodes.filter(|(node, _)| *node != self.member.node).map(async |(node, key)| {
            let answer = self.io.request(|reply| AdminOutput::FetchAdministrators(*key, reply));
            (node, self.io.timeout(PEER_TIMEOUT, answer).await.and_then(Result::ok))
        });
        join_all(asked).await
    }
}
