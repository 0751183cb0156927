//! A pillar: one share of the order numbers, with its own links and its own trusted counter.

mod checkpoints;
mod log;
mod ordering;
mod parts;
mod repair;
mod views;

use std::collections::VecDeque;
use std::mem;

use troika_wire::boundary::PillarStatus;
use troika_wire::bundle::Batch;
use troika_wire::counters::{Answer, Call, CounterValue, Statement};
use troika_wire::ordering::{Checkpoint, LaneOutput};
use troika_wire::{NodeId, OrderNumber, ReplicaContext, Tag, View};

use self::checkpoints::Tally;
use self::log::Log;
use self::parts::Incomplete;
use self::repair::{LAG_TICKS, PeerProgress};
use self::views::Transition;
use crate::internal::{Command, Out, Report};
use crate::messages::{CheckpointProof, Endorsement, Message, Proposal, Suspicion};
use crate::scrutiny::{Flaw, scrutinize};
use crate::statements;
use crate::view_change::{Testimony, ViewStart};

pub struct Pillar {
    seat: ReplicaContext,
    index: u8,
    view: View,
    /// False from the VIEW-CHANGE for `view` until its NEW-VIEW is proven. Only then does it vote.
    established: bool,
    stable: CheckpointProof,
    /// Where the trusted counter stands once all calls so far are answered.
    counter: CounterValue,
    log: Log,
    checkpoint_votes: Tally,
    transition: Transition,
    incomplete: Incomplete,
    peers: Vec<PeerState>,
    /// The next undecided order number at each of the last ticks, oldest first.
    earlier_decisions: [OrderNumber; LAG_TICKS],
    commands: VecDeque<Command>,
    calls: Vec<Call>,
    awaiting: VecDeque<Awaiting>,
    reports: Vec<Report>,
    published: Option<PillarStatus>,
}

#[derive(Clone, Default)]
struct PeerState {
    unverified: u64,
    /// Keeps the log to one line a tick for each peer.
    complained: bool,
    progress: PeerProgress,
}

/// What to do with TrInX's next answer.
enum Awaiting {
    Verdict(NodeId, Message),
    Tag(Certifying),
}

enum Certifying {
    Prepare(Proposal, Batch),
    Commit(Proposal),
    Checkpoint(Checkpoint),
    Suspicion(View),
    Ack(ViewStart),
    ViewChange(Box<Testimony>, CounterValue),
    Reproposal(Proposal),
    NewView,
}

impl Pillar {
    pub fn new(seat: ReplicaContext, index: u8) -> Self {
        Self {
            index,
            view: 0,
            established: true,
            stable: CheckpointProof::of_base(&seat),
            counter: statements::view_opening(seat.members.epoch(), 0),
            log: Log::new(&seat, index),
            checkpoint_votes: Tally::new(&seat),
            transition: Transition::default(),
            incomplete: Incomplete::default(),
            peers: vec![PeerState::default(); seat.members.size()],
            earlier_decisions: [0; LAG_TICKS],
            commands: VecDeque::new(),
            calls: Vec::new(),
            awaiting: VecDeque::new(),
            reports: Vec::new(),
            published: None,
            seat,
        }
    }

    pub fn handle_message(&mut self, from: NodeId, message: Message, out: &mut Out) {
        let Some(peer) = self.peers.get(from.index()) else { return };
        // What is dropped here is sent again when this pillar's progress shows the lack.
        if peer.unverified > 4 * self.seat.settings.window || !self.is_of_use(&message) {
            return;
        }
        match scrutinize(&self.seat, self.index, from, &message) {
            Err(flaw) => self.complain(from, &flaw),
            Ok(certificates) if certificates.is_empty() => self.accept(from, message, out),
            Ok(certificates) => {
                self.peers[from.index()].unverified += 1;
                self.calls.push(Call::Verify(certificates));
                self.awaiting.push_back(Awaiting::Verdict(from, message));
            }
        }
    }

    pub fn handle_answer(&mut self, answer: Answer, out: &mut Out) {
        match (self.awaiting.pop_front(), answer) {
            (Some(Awaiting::Verdict(from, message)), verdict) => {
                self.peers[from.index()].unverified -= 1;
                match verdict {
                    Answer::Verified => self.accept(from, message, out),
                    _ => self.complain(from, &Flaw::Forged),
                }
            }
            (Some(Awaiting::Tag(what)), Answer::Certified(tag)) => self.certified(what, tag, out),
            _ => tracing::error!(pillar = self.index, "the trusted counter refused to certify"),
        }
        self.obey(out);
    }

    pub fn handle_command(&mut self, command: Command, out: &mut Out) {
        self.commands.push_back(command);
        self.obey(out);
    }

    pub fn tick(&mut self, out: &mut Out) {
        for peer in &mut self.peers {
            peer.complained = false;
            peer.progress.tick();
        }
        self.earlier_decisions[0] = self.log.next_decision();
        self.earlier_decisions.rotate_left(1);
        out.broadcast(Message::Progress(self.progress()));
        self.resend_checkpoint_votes(out);
        self.refetch_payloads(out);
        let (next_order, checkpoint) = (self.log.next_decision(), self.stable.order());
        let status = PillarStatus { pillar: self.index, next_order, checkpoint };
        if self.published.replace(status) != Some(status) {
            out.output(LaneOutput::Pillar(status));
            self.reports.push(Report::Decided { pillar: self.index, below: next_order });
        }
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        mem::take(&mut self.reports)
    }

    pub fn flush_calls(&mut self, out: &mut Out) {
        if !self.calls.is_empty() {
            out.output(LaneOutput::Trusted(mem::take(&mut self.calls)));
        }
    }

    /// The calls that are flushed and not yet answered.
    pub fn unanswered(&self) -> usize {
        self.awaiting.len() - self.calls.len()
    }

    pub fn retained(&self) -> usize {
        let queued = self.commands.len() + self.awaiting.len();
        self.log.retained() + self.checkpoint_votes.retained() + self.incomplete.retained() + queued
    }

    /// Spares TrInX the votes that could change nothing.
    fn is_of_use(&self, message: &Message) -> bool {
        match message {
            Message::Prepare(prepare, _) => self.wants_prepare(&prepare.proposal),
            Message::Commit(proposal, _) => self.log.is_undecided(proposal.order),
            Message::Decision(decision) => {
                let proposal = &decision.prepare.proposal;
                self.log.is_undecided(proposal.order) || self.wants_prepare(proposal)
            }
            Message::CheckpointVote(checkpoint, _) => checkpoint.order > self.stable.order(),
            Message::CheckpointProof(proof) => proof.order() > self.stable.order(),
            _ => true,
        }
    }

    fn accept(&mut self, from: NodeId, message: Message, out: &mut Out) {
        match message {
            Message::Prepare(prepare, batch) => self.accept_prepare(prepare, batch, out),
            Message::Commit(proposal, by) => self.accept_commit(proposal, by, out),
            Message::Decision(decision) => self.accept_decision(decision, out),
            Message::CheckpointVote(checkpoint, by) => self.accept_checkpoint_vote(checkpoint, by),
            Message::Part(part) => self.accept_part(from, *part, out),
            Message::Progress(_) | Message::Gap(_) | Message::FetchPayloads(_)
                if !self.peers[from.index()].progress.may_be_answered() => {}
            Message::Progress(progress) => self.accept_progress(from, progress, out),
            Message::Gap(progress) => self.repair(from, progress, out),
            Message::FetchPayloads(wanted) => self.serve_payloads(from, &wanted, out),
            Message::Payload(batch) => self.accept_payload(&batch, out),
            Message::CheckpointProof(proof) => self.reports.push(Report::Checkpoint(proof)),
            Message::Forward(bundle) => self.reports.push(Report::Forwarded(from, bundle)),
            Message::Suspicions(suspicions) => self.reports.push(Report::Suspicions(suspicions)),
            Message::NewViewAck(start, by) => self.reports.push(Report::Ack(start, by)),
            Message::ViewProof(proof) => self.reports.push(Report::Established(proof)),
        }
    }

    fn obey(&mut self, out: &mut Out) {
        while let Some(command) = self.commands.pop_front() {
            match command {
                // A VIEW-CHANGE must show every PREPARE that moved the counter.
                Command::Leave { .. } if self.awaits_own_prepare() => {
                    return self.commands.push_front(command);
                }
                Command::Leave { to, certificate } => self.leave(to, certificate.map(|one| *one)),
                Command::Announce { certificate, top } => self.announce(*certificate, top),
                Command::Enter(new_view, proof) => self.enter(*new_view, proof, out),
                Command::Propose(order, bundles) => self.propose(order, Batch::new(bundles)),
                Command::Stabilize(proof) => self.stabilize(proof),
                Command::VoteForCheckpoint(checkpoint) => {
                    let statement = statements::checkpoint(&checkpoint);
                    self.certify(statement, Certifying::Checkpoint(checkpoint));
                }
                Command::Suspect(view) => {
                    self.certify(statements::suspicion(view), Certifying::Suspicion(view));
                }
                Command::Acknowledge(start) => {
                    self.certify(statements::new_view_ack(&start), Certifying::Ack(start));
                }
            }
        }
    }

    fn awaits_own_prepare(&self) -> bool {
        self.awaiting.iter().any(|one| matches!(one, Awaiting::Tag(Certifying::Prepare(..))))
    }

    fn certify(&mut self, statement: Statement, what: Certifying) {
        if let Some(step) = statement.steps.first() {
            self.counter = step.to;
        }
        self.calls.push(Call::Certify(statement));
        self.awaiting.push_back(Awaiting::Tag(what));
    }

    fn certified(&mut self, what: Certifying, tag: Tag, out: &mut Out) {
        let by = Endorsement { node: self.seat.me, tag };
        let message = match what {
            Certifying::Prepare(proposal, batch) => {
                return self.send_prepare(proposal, batch, tag, out);
            }
            Certifying::ViewChange(testimony, previous) => {
                return self.send_view_change(*testimony, previous, tag, out);
            }
            Certifying::Reproposal(proposal) => return self.add_reproposal(proposal, tag),
            Certifying::NewView => return self.send_new_view(tag, out),
            Certifying::Commit(proposal) => Message::Commit(proposal, by),
            Certifying::Checkpoint(checkpoint) => Message::CheckpointVote(checkpoint, by),
            Certifying::Suspicion(view) => Message::Suspicions(vec![Suspicion { view, by }]),
            Certifying::Ack(start) => Message::NewViewAck(start, by),
        };
        out.broadcast(message.clone());
        self.accept(self.seat.me, message, out);
    }

    fn complain(&mut self, peer: NodeId, flaw: &Flaw) {
        if !mem::replace(&mut self.peers[peer.index()].complained, true) {
            tracing::warn!(%peer, pillar = self.index, "dropped a peer's message: {flaw}");
        }
    }
}
