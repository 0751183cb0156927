//! The stage around the state machine. It always has a *goal*, the latest landmark that it knows
//! it must pass, and gets there by executing batches or else by a state transfer.

mod cold_start;
mod epochs;
mod progress;
mod recovery;

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_store::{Recovered, State};
use troika_wire::boundary::{AuthenticatorResponse, FromReplica};
use troika_wire::bundle::{Batch, BundleSeal, Genuine};
use troika_wire::epoch::{EpochCertificate, EpochStart, MemberKeys, Position, Signature};
use troika_wire::health::{AlarmKind, Health};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::{Audit, FromOrdering};
use troika_wire::stage::{Stage, Time};
use troika_wire::{NodeId, OrderNumber, ReplicaContext};

use self::cold_start::ColdStart;
use crate::Service;
use crate::catch_up::CatchUp;
use crate::durability::Durability;
use crate::machine::Machine;
use crate::messages::{Input, Out, Output, PeerMessage, Restart};
use crate::recent_replies::RecentReplies;
use crate::roll_call::RollCall;
use crate::snapshots::Snapshots;

/// What an incarnation's execution starts from.
pub struct Origin {
    pub seat: ReplicaContext,
    pub roster: MemberKeys,
    pub audit: Audit,
    pub recovered: Recovered,
}

pub struct Executor<S> {
    /// Its members are those of the last epoch that this incarnation entered.
    seat: ReplicaContext,
    roster: MemberKeys,
    machine: Machine<S>,
    goal: CertifiedCheckpoint,
    /// The latest landmark that the machine has passed, and the state there.
    resting: (CertifiedCheckpoint, State),
    /// Of the goal's epoch.
    committed: BTreeMap<OrderNumber, Committed>,
    snapshots: Snapshots,
    catch_up: Option<CatchUp>,
    recent_replies: RecentReplies,
    durability: Durability,
    roll_call: RollCall,
    cold_start: ColdStart,
    /// The highest epoch that it has heard of.
    known: EpochCertificate,
    signed: Option<(EpochStart, Signature)>,
    /// Until it is repaired.
    trouble: Option<AlarmKind>,
    /// What ordering has not yet been told.
    settled: Vec<BundleSeal>,
    reported: Position,
    health: Option<Health>,
    next_tick: Time,
    /// For how long its term has been over, with no certificate to show for it.
    ticks_past_the_term: u32,
    has_ended: bool,
}

struct Committed {
    batch: Batch,
    proof: Bytes,
    /// The trusted part's verdict on each bundle, once it is here.
    genuine: Option<Vec<Genuine>>,
}

impl<S: Service> Executor<S> {
    fn restart(&mut self, why: Restart, out: &mut Out) {
        if !std::mem::replace(&mut self.has_ended, true) {
            out.output(Output::Restart(why));
        }
    }

    /// A failed read looks like a missing key, so nothing that follows one may leave.
    fn check_store(&mut self, out: &mut Out) {
        if let Some(failure) = self.resting.1.store().failure() {
            self.restart(Restart::Store(failure.clone()), out);
        } else if let Some((cluster, own)) = self.machine.outdated() {
            self.restart(Restart::Outdated { cluster, own }, out);
        }
    }

    fn handle_notary(&mut self, now: Time, answer: AuthenticatorResponse, out: &mut Out) {
        match answer {
            AuthenticatorResponse::Bundles(Position { epoch, order }, genuine) => {
                if let Some(committed) =
                    self.committed.get_mut(&order).filter(|_| epoch == self.goal.position().epoch)
                {
                    committed.genuine = Some(genuine);
                }
            }
            AuthenticatorResponse::Verified(number, holds) => {
                self.take_lesson(now, number, holds, out)
            }
        }
    }
}

impl<S: Service> Stage for Executor<S> {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out) {
        match message {
            _ if self.has_ended => {}
            PeerMessage::Hello(hello) => self.hear(now, from, *hello, out),
            PeerMessage::Fetch(checkpoint, places) => self.snapshots.ask(from, checkpoint, places),
            PeerMessage::Pieces(checkpoint, pieces) => {
                if let Some(catch_up) = &mut self.catch_up {
                    catch_up.accept(now, from, checkpoint, pieces, out);
                }
            }
            PeerMessage::Teach(after) => self.teach(from, after, out),
            PeerMessage::Lesson(lesson) => self.check_lesson(now, *lesson, out),
        }
    }

    fn handle_input(&mut self, now: Time, input: Input, out: &mut Out) {
        match input {
            _ if self.has_ended => {}
            Input::Ordering(epoch, _) if epoch != self.seat.members.epoch() => {}
            Input::Ordering(_, FromOrdering::Committed(order, batch, proof)) => {
                self.add_committed(order, batch, proof, out)
            }
            Input::Ordering(_, FromOrdering::Stable(checkpoint, proof)) => {
                let certificate = self.goal.certificate.clone();
                self.aim_at(
                    now,
                    CertifiedCheckpoint { certificate, stable: Some((checkpoint, proof)) },
                    out,
                );
            }
            Input::Notary(answer) => self.handle_notary(now, answer, out),
            Input::Signed(start, signature) => {
                self.signed = Some((*start, signature))
                    .filter(|(start, _)| start.members.epoch() > self.known.epoch());
                self.gather_signatures(now, out);
            }
            Input::Waive(waiver) => self.waive(waiver, out),
            Input::FindReplies(wanted) => {
                if let Some(replies) = self.recent_replies.get(&wanted.digest) {
                    out.output(Output::Troxy(FromReplica::Replies(wanted, replies.clone())));
                }
            }
            Input::Appended => self.durability.appended(),
            Input::Saved => {
                if self.durability.saved(out) {
                    self.machine.release_saved();
                }
            }
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        self.keep_up(now, out);
        self.check_store(out);
        if self.has_ended {
            return;
        }
        let ticked = now >= self.next_tick;
        if ticked {
            self.next_tick = now + self.seat.settings.tick();
            self.durability.tick();
            self.roll_call.tick();
        }
        self.report_execution(out);
        self.snapshots.answer(now, self.seat.settings.tick(), out);
        self.durability.end_turn(&self.resting, out);
        self.mind_membership(ticked, out);
        // Once more, for a start that has just been promised.
        self.durability.end_turn(&self.resting, out);
    }

    fn deadline(&self) -> Option<Time> {
        let others = self.catch_up.iter().map(CatchUp::deadline).chain(self.snapshots.deadline());
        (!self.has_ended).then(|| others.fold(self.next_tick, Time::min))
    }

    fn retained(&self) -> usize {
        self.committed.len() + self.snapshots.len()
    }
}
