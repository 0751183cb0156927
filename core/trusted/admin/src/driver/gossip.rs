//! Gossip between nodes that have no peer link: later terms, commands that need no quorum, and
//! attestation evidence. All of it is signed, so it needs no secure connection. A node polls only
//! while it is not voting or cannot reach a peer.

mod challenges;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;
use troika_api::{EventKind, MembershipState, PublicKey, SignedCommand};
use troika_attest::{SealedMembership, SharedKeystore};
use troika_runtime::{Multiplexer, agent, exchange, spawn_critical, throttle};
use troika_troxy::Output;
use troika_wire::Digest;
use troika_wire::epoch::EpochCertificate;
use troika_wire::health::Phase;

use self::challenges::{Challenge, ChallengeResponse};
pub(crate) use self::challenges::{fetch_administrators, fetch_evidence};
use super::restart_soon;

const INTERVAL: Duration = Duration::from_millis(500);
const HANDOVERS_PER_RESPONSE: usize = 8;

#[derive(Clone)]
pub struct Gossip(Arc<GossipState>);

struct GossipState {
    keystore: Arc<SharedKeystore>,
    misses_a_peer: AtomicBool,
    is_voting: AtomicBool,
    has_disk_error: AtomicBool,
    has_ended: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct GossipRequest {
    cluster: Digest,
    handovers_known: u64,
    commands: QuorumlessCommands,
    challenge: Option<Challenge>,
}

#[derive(Serialize, Deserialize)]
struct GossipResponse {
    handovers: Vec<EpochCertificate>,
    commands: QuorumlessCommands,
    response: Option<ChallengeResponse>,
}

/// The latest signed commands that set the policy and the addresses.
type QuorumlessCommands = [Option<SignedCommand>; 2];

impl Gossip {
    pub fn new(keystore: Arc<SharedKeystore>) -> Self {
        let [is_voting, has_disk_error, has_ended] = Default::default();
        let misses_a_peer = AtomicBool::new(true);
        let state = GossipState { keystore, misses_a_peer, is_voting, has_disk_error, has_ended };
        Self(Arc::new(state))
    }

    /// Spawns the gossip tasks on this thread.
    pub fn start(&self, multiplexer: &mut Multiplexer) {
        let (server, poller) = (self.0.clone(), self.0.clone());
        let line = multiplexer.add_listener(exchange::CHANNEL);
        spawn_critical(exchange::serve(line, move |request| server.handle_request(request)));
        spawn_local(async move { poller.poll_peers().await });
    }

    pub fn handle_output(&self, output: &Output) {
        match output {
            Output::Health(health) => {
                let is_voting = health.phase == Phase::Voting;
                self.0.is_voting.store(is_voting, Relaxed);
                let misses_a_peer = !is_voting || !health.unheard.is_empty();
                self.0.misses_a_peer.store(misses_a_peer, Relaxed);
            }
            Output::DiskError(error) => self.0.has_disk_error.store(error.is_some(), Relaxed),
            Output::Handover(handover) => self.0.apply_handovers(vec![(**handover).clone()]),
            _ => {}
        }
    }
}

impl GossipState {
    fn handle_request(&self, request: GossipRequest) -> Option<GossipResponse> {
        let known =
            self.keystore.lock().membership().map(|one| (one.history.cluster(), commands(one)));
        let (_, own) = known.filter(|(cluster, _)| *cluster == request.cluster)?;
        self.apply_commands(request.commands, &own);
        let guard = self.keystore.lock();
        let known = request.handovers_known.try_into().ok()?;
        let later = guard.membership()?.history.handovers.iter().skip(known);
        let is_ready = guard.membership_state() == MembershipState::Candidate
            || (self.is_voting.load(Relaxed) && !self.has_disk_error.load(Relaxed));
        Some(GossipResponse {
            handovers: later.take(HANDOVERS_PER_RESPONSE).cloned().collect(),
            commands: own,
            response: request.challenge.and_then(|it| challenges::respond(&guard, it, is_ready)),
        })
    }

    /// Polls each peer independently, so that an unresponsive peer delays no other.
    async fn poll_peers(&self) {
        let poll_peer = async |index: usize, size: usize| {
            while self.term_size() == size {
                let peer = self.peer_at(index).filter(|_| self.misses_a_peer.load(Relaxed));
                if let Some(peer) = peer
                    && let Ok((answer, own)) = request_from(&self.keystore, &peer, None).await
                {
                    self.apply_commands(answer.commands, &own);
                    self.apply_handovers(answer.handovers);
                }
                tokio::time::sleep(INTERVAL).await;
            }
        };
        loop {
            let size = self.term_size();
            join_all((0..size).map(|index| poll_peer(index, size))).await;
        }
    }

    /// A node that is in no cluster counts itself.
    fn term_size(&self) -> usize {
        self.keystore.lock().membership().map_or(1, |one| one.history.term().nodes.len().max(1))
    }

    fn peer_at(&self, index: usize) -> Option<PublicKey> {
        let guard = self.keystore.lock();
        let key = *guard.membership()?.history.term().nodes.get(index)?;
        (key != guard.evidence().identity.node_key
            && guard.membership_state() != MembershipState::Removed)
            .then_some(key)
    }

    fn apply_commands(&self, offered: QuorumlessCommands, own: &QuorumlessCommands) {
        let differing = offered.iter().zip(own).filter(|(theirs, own)| theirs != own);
        for command in differing.flat_map(|(theirs, _)| theirs) {
            // Failure is normal: most offered commands are older than this node's.
            if self.keystore.lock().apply_without_quorum(command).is_ok() {
                self.keystore.store_changes().ok();
            }
        }
    }

    /// A stage runs in a single term, so the node restarts to enter a new one.
    fn apply_handovers(&self, handovers: Vec<EpochCertificate>) {
        if handovers.is_empty() {
            return;
        }
        match self.keystore.update(|guard| guard.apply_handovers(handovers)) {
            Ok(true) if !self.has_ended.swap(true, Relaxed) => {
                let guard = self.keystore.lock();
                if let Some(term) = guard.membership().map(|one| one.history.term()) {
                    let is_member = guard.membership_state() == MembershipState::Member;
                    let event =
                        EventKind::Term { term: term.number, nodes: term.nodes.len(), is_member };
                    tracing::info!("{event}");
                    agent::record_event(event);
                }
                restart_soon();
            }
            Ok(_) => {}
            Err(error) => throttle::warn(format_args!("cannot enter the next term: {error}")),
        }
    }
}

fn commands(membership: &SealedMembership) -> QuorumlessCommands {
    let access = &membership.config.access;
    [access.policy.order.clone(), access.addresses.order.clone()]
}

/// Also returns the commands that were sent to the peer.
async fn request_from(
    keystore: &SharedKeystore,
    node: &PublicKey,
    challenge: Option<Challenge>,
) -> anyhow::Result<(GossipResponse, QuorumlessCommands)> {
    let (address, request) = {
        let guard = keystore.lock();
        let membership = guard.membership().context("this node is in no cluster")?;
        let (history, commands) = (&membership.history, commands(membership));
        let (cluster, handovers_known) = (history.cluster(), history.handovers.len() as u64);
        let address = guard.address_of(node).context("it has no address")?;
        (address, GossipRequest { cluster, handovers_known, commands, challenge })
    };
    let answer = exchange::call::<Option<GossipResponse>>(&address, &request).await;
    let answer = answer.and_then(|answer| answer.context("it has not joined this cluster"));
    Ok((answer.context(address)?, request.commands))
}

/// Also returns the cluster's id. The caller verifies the response.
async fn challenge(
    keystore: &SharedKeystore,
    node: &PublicKey,
    challenge: Challenge,
) -> anyhow::Result<(Digest, ChallengeResponse)> {
    let cluster = keystore.lock().membership().map(|one| one.history.cluster());
    let (answer, _) = request_from(keystore, node, Some(challenge)).await?;
    cluster.zip(answer.response).context("it did not answer the challenge")
}
