//! The stage that drives the state machine. Its *target* is the latest certified checkpoint that it
//! knows of. It reaches the target by executing batches, or else by a state transfer.

mod cold_start;
mod epochs;
mod progress;
mod recovery;

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_store::{RecoveredState, Snapshot};
use troika_wire::boundary::{AuthenticatorResponse, FromReplica};
use troika_wire::bundle::{Batch, BundleVerdict, TaggedHeader};
use troika_wire::epoch::{EpochCertificate, EpochStart, MemberKeys, Position, Signature};
use troika_wire::health::{AlarmKind, Health};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::{FromOrdering, ProofChecker};
use troika_wire::stage::{Stage, Time};
use troika_wire::{NodeId, OrderNumber, ReplicaContext};

use self::cold_start::ColdStart;
use crate::Service;
use crate::catch_up::CatchUp;
use crate::durability::Durability;
use crate::heartbeats::Heartbeats;
use crate::machine::StateMachine;
use crate::messages::{Input, Out, Output, PeerMessage, RestartReason, UpgradeMessage};
use crate::recent_replies::RecentReplies;
use crate::snapshots::Snapshots;

/// The inputs that an incarnation's executor starts with.
pub struct ExecutorInit {
    pub context: ReplicaContext,
    pub member_keys: MemberKeys,
    pub check_proof: ProofChecker,
    pub recovered: RecoveredState,
}

pub struct Executor<S> {
    /// Its members are those of the last epoch that this incarnation entered.
    context: ReplicaContext,
    member_keys: MemberKeys,
    check_proof: ProofChecker,
    machine: StateMachine<S>,
    target: CertifiedCheckpoint,
    /// The latest certified checkpoint that the state machine has reached, and its state.
    reached: (CertifiedCheckpoint, Snapshot),
    /// The committed batches of the target's epoch that await execution.
    committed: BTreeMap<OrderNumber, Committed>,
    snapshots: Snapshots,
    catch_up: Option<CatchUp>,
    recent_replies: RecentReplies,
    durability: Durability,
    heartbeats: Heartbeats,
    cold_start: ColdStart,
    /// The certificate of the highest known epoch.
    latest_certificate: EpochCertificate,
    signed: Option<(EpochStart, Signature)>,
    /// A fault of this node that has not been repaired yet.
    alarm_kind: Option<AlarmKind>,
    /// Executed bundles that have not been reported to ordering yet.
    executed_bundles: Vec<TaggedHeader>,
    reported: Position,
    health: Option<Health>,
    next_tick: Time,
    /// Ticks since the term ended without a handover certificate.
    ticks_since_term_end: u32,
    is_stopped: bool,
}

struct Committed {
    batch: Batch,
    proof: Bytes,
    /// The trusted part's verdict on each bundle, once it has arrived.
    verdicts: Option<Vec<BundleVerdict>>,
}

impl<S: Service> Executor<S> {
    fn restart(&mut self, why: RestartReason, out: &mut Out) {
        if !std::mem::replace(&mut self.is_stopped, true) {
            out.output(Output::Restart(why));
        }
    }

    /// A failed read looks like a missing key, so no output may be sent after one.
    fn check_store(&mut self, out: &mut Out) {
        if let Some(failure) = self.reached.1.store().failure() {
            self.restart(RestartReason::Store(failure.clone()), out);
        } else if let Some((cluster, own)) = self.machine.unsupported_level() {
            self.restart(RestartReason::Outdated { cluster, own }, out);
        }
    }

    fn handle_authenticator(&mut self, response: AuthenticatorResponse, out: &mut Out) {
        match response {
            AuthenticatorResponse::Bundles(Position { epoch, order }, verdicts) => {
                let is_current = epoch == self.target.position().epoch;
                if let Some(committed) = self.committed.get_mut(&order).filter(|_| is_current) {
                    committed.verdicts = Some(verdicts);
                }
            }
            AuthenticatorResponse::Verified(id, valid) => self.on_verified(id, valid, out),
        }
    }
}

impl<S: Service> Stage for Executor<S> {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out) {
        match message {
            _ if self.is_stopped => {}
            PeerMessage::Heartbeat(heartbeat) => self.handle_heartbeat(from, *heartbeat, out),
            PeerMessage::Fetch(fetch) => self.snapshots.queue_fetch(from, fetch),
            PeerMessage::Blocks(number, blocks) => {
                if let Some(catch_up) = &mut self.catch_up {
                    catch_up.handle_blocks(now, from, number, blocks);
                }
            }
            PeerMessage::FetchHistory(after) => self.send_history(from, after, out),
            PeerMessage::History(history) => self.handle_history(*history, out),
            PeerMessage::Upgrade(UpgradeMessage::AskSaved) => {
                out.send(from, PeerMessage::Upgrade(UpgradeMessage::Saved(None)))
            }
            PeerMessage::Upgrade(_) => {}
        }
    }

    fn handle_input(&mut self, _now: Time, input: Input, out: &mut Out) {
        match input {
            _ if self.is_stopped => {}
            Input::Ordering(epoch, _) if epoch != self.context.members.epoch() => {}
            Input::Ordering(_, FromOrdering::Committed(order, batch, proof)) => {
                self.add_committed(order, batch, proof, out)
            }
            Input::Ordering(_, FromOrdering::Stable(checkpoint, proof)) => {
                let certificate = self.target.certificate.clone();
                let target = CertifiedCheckpoint { certificate, stable: Some((checkpoint, proof)) };
                self.set_target(target);
            }
            Input::Authenticator(response) => self.handle_authenticator(response, out),
            Input::Signed(start, signature) => {
                self.signed = Some((*start, signature))
                    .filter(|(start, _)| start.members.epoch() > self.latest_certificate.epoch());
                self.collect_signatures(out);
            }
            Input::ForceStart(forced_start) => self.force_start(forced_start, out),
            Input::FindReplies(wanted) => {
                if let Some(replies) = self.recent_replies.get(&wanted.digest) {
                    out.output(Output::Troxy(FromReplica::Replies(wanted, replies.clone())));
                }
            }
            Input::Appended => self.durability.on_appended(),
            Input::Saved => self.durability.on_saved(out),
            Input::BlocksWritten => self.durability.on_blocks_written(),
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        self.advance(now, out);
        self.check_store(out);
        if self.is_stopped {
            return;
        }
        let ticked = now >= self.next_tick;
        if ticked {
            self.next_tick = now + self.context.settings.tick();
            self.durability.tick();
            self.heartbeats.tick();
        }
        self.report_execution(out);
        self.snapshots.respond(now, self.context.settings.tick(), self.machine.store(), out);
        self.durability.end_turn(&self.reached, out);
        self.update_membership(ticked, out);
        // Run again, in case a cold start was just promised.
        self.durability.end_turn(&self.reached, out);
    }

    fn deadline(&self) -> Option<Time> {
        let others =
            self.catch_up.iter().filter_map(CatchUp::deadline).chain(self.snapshots.deadline());
        (!self.is_stopped).then(|| others.fold(self.next_tick, Time::min))
    }

    fn retained(&self) -> usize {
        self.committed.len() + self.snapshots.len()
    }
}
