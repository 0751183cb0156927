//! What nodes tell each other without a link: later terms, standing orders, and their evidence.
//! All of it is signed, so it needs no secure connection. A node asks only while it misses a peer.

mod challenges;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;
use troika_api::{EventKind, MembershipState, PublicKey, SignedCommand};
use troika_attest::{SealedMembership, SharedKeystore};
use troika_runtime::{Multiplexer, agent, exchange, spawn_vital, throttle};
use troika_troxy::Output;
use troika_wire::Digest;
use troika_wire::epoch::EpochCertificate;
use troika_wire::health::Phase;

use self::challenges::{Challenge, Response};
pub(crate) use self::challenges::{administrators_of, evidence_of};
use crate::commands::restart_soon;

const INTERVAL: Duration = Duration::from_millis(500);
const HANDOVERS_PER_ANSWER: usize = 8;

#[derive(Clone)]
pub struct Gossip(Arc<Desk>);

struct Desk {
    keeper: Arc<SharedKeystore>,
    misses_a_peer: AtomicBool,
    is_voting: AtomicBool,
    has_disk_error: AtomicBool,
    has_ended: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct Question {
    cluster: Digest,
    handovers_known: u64,
    orders: Orders,
    challenge: Option<Challenge>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    handovers: Vec<EpochCertificate>,
    orders: Orders,
    response: Option<Response>,
}

/// For the policy and for the addresses.
type Orders = [Option<SignedCommand>; 2];

impl Gossip {
    pub fn new(keeper: Arc<SharedKeystore>) -> Self {
        let [is_voting, has_disk_error, has_ended] = Default::default();
        Self(Arc::new(Desk {
            keeper,
            misses_a_peer: AtomicBool::new(true),
            is_voting,
            has_disk_error,
            has_ended,
        }))
    }

    /// Spawns its tasks on this thread.
    pub fn spread(&self, switchboard: &mut Multiplexer) {
        let (answering, asking) = (self.0.clone(), self.0.clone());
        let line = switchboard.add_line(exchange::CHANNEL);
        spawn_vital(exchange::serve(line, move |question| answering.answer(question)));
        spawn_local(async move { asking.keep_asking().await });
    }

    pub fn hear(&self, output: &Output) {
        match output {
            Output::Health(health) => {
                let is_voting = health.phase == Phase::Voting;
                self.0.is_voting.store(is_voting, Ordering::Relaxed);
                self.0
                    .misses_a_peer
                    .store(!is_voting || !health.unheard.is_empty(), Ordering::Relaxed);
            }
            Output::DiskError(error) => {
                self.0.has_disk_error.store(error.is_some(), Ordering::Relaxed)
            }
            Output::Handover(handover) => self.0.follow(vec![(**handover).clone()]),
            _ => {}
        }
    }
}

impl Desk {
    fn answer(&self, question: Question) -> Option<Answer> {
        let known = self.keeper.vault().enrolment().map(|one| (one.lineage.cluster(), orders(one)));
        let (_, own) = known.filter(|(cluster, _)| *cluster == question.cluster)?;
        self.take(question.orders, &own);
        let vault = self.keeper.vault();
        let later = vault
            .enrolment()?
            .lineage
            .handovers
            .iter()
            .skip(question.handovers_known.try_into().ok()?);
        let is_ready = vault.standing() == MembershipState::Candidate
            || (self.is_voting.load(Ordering::Relaxed)
                && !self.has_disk_error.load(Ordering::Relaxed));
        Some(Answer {
            handovers: later.take(HANDOVERS_PER_ANSWER).cloned().collect(),
            orders: own,
            response: question.challenge.and_then(|it| challenges::respond(&vault, it, is_ready)),
        })
    }

    /// Each peer by itself, so that a silent one holds up no other.
    async fn keep_asking(&self) {
        let ask_on = async |place: usize| loop {
            let peer = self.peer_at(place).filter(|_| self.misses_a_peer.load(Ordering::Relaxed));
            if let Some(peer) = peer
                && let Ok((answer, own)) = ask(&self.keeper, &peer, None).await
            {
                self.take(answer.orders, &own);
                self.follow(answer.handovers);
            }
            tokio::time::sleep(INTERVAL).await;
        };
        join_all((0..7).map(ask_on)).await;
    }

    fn peer_at(&self, place: usize) -> Option<PublicKey> {
        let vault = self.keeper.vault();
        let key = *vault.enrolment()?.lineage.term().nodes.get(place)?;
        (key != vault.evidence().identity.node_key && vault.standing() != MembershipState::Removed)
            .then_some(key)
    }

    fn take(&self, offered: Orders, own: &Orders) {
        for order in offered
            .iter()
            .zip(own)
            .filter(|(theirs, own)| theirs != own)
            .flat_map(|(theirs, _)| theirs)
        {
            // Most are earlier than its own.
            if self.keeper.vault().take_order(order).is_ok() {
                self.keeper.store_changes().ok();
            }
        }
    }

    /// No stage ever sees two terms, so the node starts again.
    fn follow(&self, handovers: Vec<EpochCertificate>) {
        if handovers.is_empty() {
            return;
        }
        match self.keeper.change(|vault| vault.follow_handovers(handovers)) {
            Ok(true) if !self.has_ended.swap(true, Ordering::Relaxed) => {
                let vault = self.keeper.vault();
                if let Some(term) = vault.enrolment().map(|one| one.lineage.term()) {
                    let is_member = vault.standing() == MembershipState::Member;
                    let happening =
                        EventKind::Term { term: term.number, nodes: term.nodes.len(), is_member };
                    tracing::info!("{happening}");
                    agent::record(happening);
                }
                restart_soon();
            }
            Ok(_) => {}
            Err(error) => throttle::warn(format_args!("cannot enter the next term: {error}")),
        }
    }
}

fn orders(enrolment: &SealedMembership) -> Orders {
    let statutes = &enrolment.government.statutes;
    [statutes.policy.order.clone(), statutes.addresses.order.clone()]
}

/// Also returns the orders that it offered.
async fn ask(
    keeper: &SharedKeystore,
    node: &PublicKey,
    challenge: Option<Challenge>,
) -> anyhow::Result<(Answer, Orders)> {
    let (address, question) = {
        let vault = keeper.vault();
        let enrolment = vault.enrolment().context("this node is in no cluster")?;
        let (lineage, orders) = (&enrolment.lineage, orders(enrolment));
        let (cluster, handovers_known) = (lineage.cluster(), lineage.handovers.len() as u64);
        let address = vault.address_of(node).context("it has no address")?;
        (address, Question { cluster, handovers_known, orders, challenge })
    };
    let answer = exchange::ask::<Option<Answer>>(&address, &question).await;
    let answer = answer.and_then(|answer| answer.context("it has not joined this cluster"));
    Ok((answer.context(address)?, question.orders))
}

/// Also returns the cluster's id. The caller verifies the response.
async fn challenge(
    keeper: &SharedKeystore,
    node: &PublicKey,
    challenge: Challenge,
) -> anyhow::Result<(Digest, Response)> {
    let cluster = keeper.vault().enrolment().map(|one| one.lineage.cluster());
    let (answer, _) = ask(keeper, node, Some(challenge)).await?;
    cluster.zip(answer.response).context("it does not answer the question")
}
