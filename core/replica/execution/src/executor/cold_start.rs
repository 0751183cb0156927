//! Starting when no quorum of the last epoch is left.
//!
//! An acknowledged write is on f+1 disks, so on a correct one. Each replica signs only the
//! position that is on its own disk, and a start needs all n signatures, so it holds that write.
//! To get there, each replica learns from whoever is further along, and checks the proofs.

use troika_wire::boundary::{AuthenticatorRequest, FromReplica};
use troika_wire::epoch::{EpochStart, ForcedStart, Position};
use troika_wire::health::Proposal;
use troika_wire::log::Executed;
use troika_wire::ordering::{Audit, Checkpoint, FromOrdering};
use troika_wire::stage::Time;
use troika_wire::{Epoch, Incarnation, Membership, NodeId, ReplicaContext};

use super::Executor;
use crate::Service;
use crate::messages::{Lesson, Out, Output, PeerMessage, Restart};
use crate::roll_call::Report;

const LESSON_BYTES: usize = 1024 * 1024;
const LESSONS_PER_TICK_MAX: usize = 64;
const WAIVER_TICKS: u64 = 600;
const ASK_AGAIN_TICKS: u64 = 3;
/// How far a faulty peer can push this node's floor in a tick.
const EPOCH_STEP_MAX: Epoch = 64;
/// An absent node may have been in epochs that no present one knows of. A start without it leaps to a
/// multiple of this, so that none of those can ever pass for a later one.
const EPOCH_LEAP: Epoch = 100_000_000_000;

pub struct ColdStart {
    audit: Audit,
    /// The batches after the resting landmark, for teaching.
    journal: Vec<Executed>,
    asked_after: Option<Position>,
    /// The lesson whose proofs the trusted part is checking.
    checking: Option<Lesson>,
    checks: u64,
    taught_in_tick: usize,
    promised: Option<EpochStart>,
    promised_in_tick: bool,
    waiver: ForcedStart,
    /// The tick from which a start with every node is sought again.
    waiver_lapses: u64,
    /// Where the start that the waiver names leaps to.
    leap: Epoch,
    /// The start that waits for an administrator.
    pub proposal: Option<Proposal>,
}

impl ColdStart {
    pub fn new(audit: Audit, journal: Vec<Executed>) -> Self {
        Self {
            audit,
            journal,
            asked_after: None,
            checking: None,
            checks: 0,
            taught_in_tick: 0,
            promised: None,
            promised_in_tick: false,
            waiver: ForcedStart::default(),
            waiver_lapses: 0,
            leap: 0,
            proposal: None,
        }
    }

    pub fn remember(&mut self, executed: Executed) {
        self.journal.push(executed);
    }

    pub fn forget_through(&mut self, position: Position) {
        self.journal.retain(|executed| executed.position > position);
    }

    pub fn end(&mut self) {
        (self.journal, self.checking, self.proposal) = (Vec::new(), None, None);
    }
}

impl<S: Service> Executor<S> {
    /// The nodes that go on must stop as they would if the absent ones had restarted.
    pub(super) fn waive(&mut self, waiver: ForcedStart, out: &mut Out) {
        if self.seat.is_member() && waiver.state_hash.is_none() {
            self.restart(Restart::ColdStart, out);
        }
        if self.cold_start.waiver != waiver {
            let highest = self.durability.floor().max(self.known.epoch());
            self.cold_start.leap = (highest / EPOCH_LEAP + 1).saturating_mul(EPOCH_LEAP);
        }
        self.cold_start.waiver = waiver;
        self.cold_start.waiver_lapses = self.roll_call.ticks() + WAIVER_TICKS;
    }

    pub(super) fn genesis_position(&self) -> Position {
        let genesis = self.roster.genesis().members();
        Position { epoch: genesis.epoch(), order: genesis.base().order }
    }

    /// Where it would start, if it has nothing but that in memory. A term's genesis is on a quorum's
    /// disks already, so a node that has less offers that, and service need not wait for its transfer.
    pub(super) fn offer(&mut self) -> Option<(Position, Checkpoint)> {
        let (position, genesis) = (self.machine.position(), self.genesis_position());
        if position <= genesis && genesis.epoch > 0 {
            return Some((genesis, self.roster.genesis().members().base()));
        }
        let base = Checkpoint { order: position.order, state: self.machine.snapshot().digest() };
        (self.durability.position() == position).then_some((position, base))
    }

    fn is_excused(&self, node: NodeId) -> bool {
        self.cold_start.waiver.absent.contains(&node)
            && self.roll_call.ticks() < self.cold_start.waiver_lapses
    }

    fn fellows(&self) -> impl Iterator<Item = (NodeId, Incarnation, &Report)> {
        self.roll_call.present().filter(|(node, ..)| !self.is_excused(*node))
    }

    pub(super) fn pursue_cold_start(&mut self, ticked: bool, out: &mut Out) {
        if ticked {
            (self.cold_start.taught_in_tick, self.cold_start.promised_in_tick) = (0, false);
        }
        self.cold_start.proposal = None;
        let stopped = self.fellows().filter(|(.., report)| !report.is_member);
        if stopped.count() < self.seat.others().filter(|node| !self.is_excused(*node)).count() {
            return;
        }
        let position = self.machine.position().max(self.genesis_position());
        let furthest = self.fellows().max_by_key(|(.., report)| report.position);
        match furthest.filter(|(.., report)| report.position > position).map(|(node, ..)| node) {
            Some(teacher) => {
                let is_overdue = ticked && self.roll_call.ticks().is_multiple_of(ASK_AGAIN_TICKS);
                let has_learned =
                    self.committed.is_empty() && self.cold_start.asked_after != Some(position);
                if is_overdue || has_learned {
                    self.cold_start.asked_after = Some(position);
                    out.send(teacher, PeerMessage::Teach(position));
                }
            }
            None => self.promise_start(),
        }
    }

    /// Signs once all nodes are at this position, and the promise is on disk.
    fn promise_start(&mut self) {
        let Some((position, base)) = self.offer() else { return };
        let all_are_here = self
            .fellows()
            .all(|(.., theirs)| (theirs.position, theirs.state) == (position, Some(base.state)));
        // If every node has set its files aside, starting would pass an empty state off as theirs.
        let all_are_damaged =
            self.trouble.is_some() && self.fellows().all(|(.., theirs)| theirs.trouble.is_some());
        if !all_are_here || all_are_damaged {
            return;
        }

        let mut incarnations = vec![Incarnation::NOBODY; self.seat.members.size()];
        self.fellows().for_each(|(node, one, _)| incarnations[node.index()] = one);
        incarnations[self.seat.me.index()] = self.seat.incarnation;
        let seated: Vec<_> =
            self.seat.members.nodes().filter(|node| !self.is_excused(*node)).collect();
        // A term that has ended is not started again: the start hands it over.
        let successor = self.successor().cloned().map(Box::new);
        let start_in = |epoch: Epoch| {
            let first_leader =
                *seated.get(epoch.saturating_sub(1).checked_rem(seated.len() as u64)? as usize)?;
            let members = Membership::new(epoch, incarnations.clone(), base, first_leader).ok()?;
            Some(EpochStart { members, follows: None, successor: successor.clone() })
        };
        // A node is content with the epoch at its floor if that is for this very start.
        let lowest_for = |floor: Epoch, promised: Option<&EpochStart>| {
            floor.saturating_add(u64::from(
                promised.is_none() || promised != start_in(floor).as_ref(),
            ))
        };
        let floor = self.durability.floor();
        let own = lowest_for(floor, self.cold_start.promised.as_ref()).max(self.known.epoch() + 1);
        let theirs = self.fellows().map(|(.., report)| match &report.signed {
            // Its signature for its floor is still on its way, and may be for this start.
            signed
                if signed
                    .as_ref()
                    .is_none_or(|(start, _)| start.members.epoch() < report.floor) =>
            {
                report.floor
            }
            signed => lowest_for(report.floor, signed.as_ref().map(|(start, _)| start)),
        });
        // Nobody enters a handover, so that needs no leap.
        let (lowest, step) = match seated.len() < incarnations.len() && successor.is_none() {
            true => (self.cold_start.leap, EPOCH_LEAP),
            false => (0, EPOCH_STEP_MAX),
        };
        let epoch = theirs
            .fold(own, Epoch::max)
            .min(floor.max(self.known.epoch()).saturating_add(step))
            .max(lowest);
        let is_due = epoch > floor && !self.cold_start.promised_in_tick;
        let Some(start) = start_in(epoch) else { return };
        if !self.cold_start.waiver.allows(&start) {
            let state_hash = start.state_hash();
            self.cold_start.proposal = Some(Proposal { state_hash, order: base.order });
        } else if is_due {
            self.snapshots.promised = Some(self.machine.snapshot());
            self.cold_start.promised_in_tick = true;
            self.cold_start.promised = Some(start.clone());
            self.durability.raise_floor(epoch);
            self.durability.hold(Output::Troxy(FromReplica::Sign(Box::new(start))));
        }
    }

    pub(super) fn teach(&mut self, pupil: NodeId, after: Position, out: &mut Out) {
        if self.seat.is_member() || self.cold_start.taught_in_tick >= LESSONS_PER_TICK_MAX {
            return;
        }
        self.cold_start.taught_in_tick += 1;
        let (journal, mut bytes) = (&self.cold_start.journal, 0);
        let later = &journal[journal.partition_point(|executed| executed.position <= after)..];
        let fitting =
            later.iter().take(self.seat.settings.window as usize).take_while(|executed| {
                let has_room = bytes < LESSON_BYTES;
                bytes += executed.batch.size_bytes();
                has_room
            });
        let batches =
            fitting.map(|one| (one.position.order, one.batch.clone(), one.proof.clone())).collect();
        out.send(
            pupil,
            PeerMessage::Lesson(Box::new(Lesson { landmark: self.resting.0.clone(), batches })),
        );
    }

    pub(super) fn check_lesson(&mut self, now: Time, lesson: Lesson, out: &mut Out) {
        let Lesson { landmark, batches } = &lesson;
        self.learn_of(now, landmark.certificate.clone(), out);
        let is_wanted = !self.seat.is_member()
            && self.cold_start.asked_after.is_some()
            && self.cold_start.checking.is_none();
        if !is_wanted
            || batches.len() as u64 > self.seat.settings.window
            || landmark.certificate.start.successor.is_some()
            || !self.roster.verify(&landmark.certificate)
        {
            return;
        }
        let seat =
            ReplicaContext { members: landmark.certificate.members().clone(), ..self.seat.clone() };
        let stable = landmark
            .stable
            .clone()
            .map(|(checkpoint, proof)| FromOrdering::Stable(checkpoint, proof));
        let committed = batches
            .iter()
            .cloned()
            .map(|(order, batch, proof)| FromOrdering::Committed(order, batch, proof));
        let certificates: Option<Vec<_>> = stable
            .into_iter()
            .chain(committed)
            .map(|claim| (self.cold_start.audit)(&seat, &claim))
            .collect();
        if let Some(certificates) = certificates {
            self.cold_start.checks += 1;
            out.output(Output::Notary(AuthenticatorRequest::Verify(
                self.cold_start.checks,
                seat.members,
                certificates.concat(),
            )));
            self.cold_start.checking = Some(lesson);
        }
    }

    pub(super) fn take_lesson(&mut self, now: Time, number: u64, holds: bool, out: &mut Out) {
        let lesson =
            self.cold_start.checking.take().filter(|_| holds && number == self.cold_start.checks);
        let Some(Lesson { landmark, batches }) = lesson else { return };
        let (position, epoch) = (self.machine.position(), landmark.position().epoch);
        if epoch < position.epoch {
            return;
        }
        // An earlier lesson's landmark may be one that nobody serves, so the goal can also go back.
        let goal = if landmark.position() > position { landmark } else { self.resting.0.clone() };
        let first =
            goal.checkpoint().order.max(if epoch == position.epoch { position.order } else { 0 });
        if goal != self.goal {
            self.aim_at(now, goal, out);
        }
        let window = first..=first + self.seat.settings.window;
        for (order, batch, proof) in
            batches.into_iter().filter(|(order, ..)| *order > first && window.contains(order))
        {
            self.add_committed(order, batch, proof, out);
        }
    }
}
