//! A pillar orders one share of the order numbers, with its own links and its own trusted counter.

mod checkpoints;
mod log;
mod ordering;
mod parts;
mod repair;
mod views;

use std::collections::VecDeque;
use std::mem;

use troika_wire::boundary::{LaneStatus, PillarStatus};
use troika_wire::bundle::Batch;
use troika_wire::counters::{CounterRequest, CounterResponse, CounterStatement, CounterValue};
use troika_wire::ordering::{Checkpoint, LaneOutput};
use troika_wire::{NodeId, OrderNumber, ReplicaContext, Tag, View};

use self::checkpoints::CheckpointVotes;
use self::log::PillarLog;
use self::parts::IncompleteParts;
use self::repair::{LAG_TICKS, PeerProgress};
use self::views::ViewTransition;
use crate::internal::{Out, PillarCommand, PillarReport};
use crate::messages::{CheckpointProof, PillarMessage, Prepare, Proposal, ReplicaTag, Suspicion};
use crate::statements;
use crate::validation::{ValidationError, validate};
use crate::view_change::{ViewChange, ViewChangeBody, ViewStart};

pub struct Pillar {
    context: ReplicaContext,
    index: u8,
    view: View,
    /// False from the VIEW-CHANGE for `view` until its NEW-VIEW is proven. The pillar votes only
    /// while this is true.
    established: bool,
    stable: CheckpointProof,
    /// The value that the trusted counter will have once all pending calls are answered.
    counter: CounterValue,
    log: PillarLog,
    checkpoint_votes: CheckpointVotes,
    transition: ViewTransition,
    incomplete: IncompleteParts,
    peers: Vec<PeerState>,
    /// The next undecided order number at each of the last ticks, oldest first.
    earlier_decisions: [OrderNumber; LAG_TICKS],
    commands: VecDeque<PillarCommand>,
    calls: Vec<CounterRequest>,
    awaiting: VecDeque<PendingCall>,
    reports: Vec<PillarReport>,
    published: Option<PillarStatus>,
}

#[derive(Clone, Default)]
struct PeerState {
    unverified: u64,
    /// Limits logging to one line per peer and tick.
    rejection_logged: bool,
    progress: PeerProgress,
}

/// A call that TrInX has not answered yet, and what to do with the response.
enum PendingCall {
    Verification(NodeId, PillarMessage),
    Tag(AwaitingCertificate),
}

enum AwaitingCertificate {
    Prepare(Proposal, Batch),
    Commit(Proposal),
    Checkpoint(Checkpoint),
    Suspicion(View),
    Ack(ViewStart),
    ViewChange(Box<ViewChangeBody>, CounterValue),
    Reproposal(Proposal),
    NewView,
}

impl Pillar {
    pub fn new(context: ReplicaContext, index: u8) -> Self {
        Self {
            index,
            view: 0,
            established: true,
            stable: CheckpointProof::for_epoch_base(&context),
            counter: statements::view_start_counter(context.epoch(), 0),
            log: PillarLog::new(&context, index),
            checkpoint_votes: CheckpointVotes::new(&context),
            transition: ViewTransition::default(),
            incomplete: IncompleteParts::default(),
            peers: vec![PeerState::default(); context.members.size()],
            earlier_decisions: [0; LAG_TICKS],
            commands: VecDeque::new(),
            calls: Vec::new(),
            awaiting: VecDeque::new(),
            reports: Vec::new(),
            published: None,
            context,
        }
    }

    pub fn handle_message(&mut self, from: NodeId, message: PillarMessage, out: &mut Out) {
        let Some(peer) = self.peers.get(from.index()) else { return };
        // A dropped message is retransmitted once this pillar's heartbeat shows that it is missing.
        if peer.unverified > 4 * self.context.settings.window || !self.is_relevant(&message) {
            return;
        }
        match validate(&self.context, self.index, from, &message) {
            Err(error) => self.log_rejection(from, &error),
            Ok(certificates) if certificates.is_empty() => self.accept(from, message, out),
            Ok(certificates) => {
                self.peers[from.index()].unverified += 1;
                self.calls.push(CounterRequest::Verify(certificates));
                self.awaiting.push_back(PendingCall::Verification(from, message));
            }
        }
    }

    pub fn handle_trinx_response(&mut self, answer: CounterResponse, out: &mut Out) {
        match (self.awaiting.pop_front(), answer) {
            (Some(PendingCall::Verification(from, message)), result) => {
                self.peers[from.index()].unverified -= 1;
                match result {
                    CounterResponse::Verified => self.accept(from, message, out),
                    _ => self.log_rejection(from, &ValidationError::Forged),
                }
            }
            (Some(PendingCall::Tag(what)), CounterResponse::Certified(tag)) => {
                self.on_certified(what, tag, out)
            }
            _ => tracing::error!(
                pillar = self.index,
                "the trusted counter refused to certify a message"
            ),
        }
        self.run_commands(out);
    }

    pub fn handle_command(&mut self, command: PillarCommand, out: &mut Out) {
        self.commands.push_back(command);
        self.run_commands(out);
    }

    pub fn tick(&mut self, out: &mut Out) {
        for peer in &mut self.peers {
            peer.rejection_logged = false;
            peer.progress.tick();
        }
        self.earlier_decisions[0] = self.log.next_decision();
        self.earlier_decisions.rotate_left(1);
        out.broadcast(PillarMessage::Progress(self.progress()));
        self.resend_checkpoint_votes(out);
        self.refetch_payloads(out);
        let (next_order, checkpoint) = (self.log.next_decision(), self.stable.order());
        let status = PillarStatus { pillar: self.index, next_order, checkpoint };
        if self.published.replace(status) != Some(status) {
            out.output(LaneOutput::Troxy(LaneStatus::Pillar(status)));
            self.reports.push(PillarReport::Decided { pillar: self.index, below: next_order });
        }
    }

    pub fn take_reports(&mut self) -> Vec<PillarReport> {
        mem::take(&mut self.reports)
    }

    pub fn flush_calls(&mut self, out: &mut Out) {
        if !self.calls.is_empty() {
            out.output(LaneOutput::Trusted(mem::take(&mut self.calls)));
        }
    }

    /// The number of calls that were sent to TrInX and are not answered yet.
    pub fn calls_in_flight(&self) -> usize {
        self.awaiting.len() - self.calls.len()
    }

    pub fn retained(&self) -> usize {
        let queued = self.commands.len() + self.awaiting.len();
        self.log.retained() + self.checkpoint_votes.retained() + self.incomplete.retained() + queued
    }

    /// Filters out votes that cannot change anything, so that TrInX need not verify them.
    fn is_relevant(&self, message: &PillarMessage) -> bool {
        match message {
            PillarMessage::Prepare(prepare, _) => self.wants_prepare(&prepare.proposal),
            PillarMessage::Commit(proposal, _) => self.log.is_undecided(proposal.order),
            PillarMessage::Decision(decision) => {
                let proposal = &decision.prepare.proposal;
                self.log.is_undecided(proposal.order) || self.wants_prepare(proposal)
            }
            PillarMessage::CheckpointVote(checkpoint, _) => checkpoint.order > self.stable.order(),
            PillarMessage::CheckpointProof(proof) => proof.order() > self.stable.order(),
            _ => true,
        }
    }

    fn accept(&mut self, from: NodeId, message: PillarMessage, out: &mut Out) {
        match message {
            PillarMessage::Prepare(prepare, batch) => self.accept_prepare(prepare, batch, out),
            PillarMessage::Commit(proposal, by) => self.accept_commit(proposal, by, out),
            PillarMessage::Decision(decision) => self.accept_decision(decision, out),
            PillarMessage::CheckpointVote(vote, by) => self.accept_checkpoint_vote(vote, by),
            PillarMessage::Part(part) => self.accept_part(from, *part, out),
            PillarMessage::Progress(_)
            | PillarMessage::Gap(_)
            | PillarMessage::FetchPayloads(_)
                if !self.peers[from.index()].progress.allow_request() => {}
            PillarMessage::Progress(progress) => self.accept_progress(from, progress, out),
            PillarMessage::Gap(progress) => self.repair(from, progress, out),
            PillarMessage::FetchPayloads(wanted) => self.serve_payloads(from, &wanted, out),
            PillarMessage::Payload(batch) => self.accept_payload(&batch, out),
            PillarMessage::CheckpointProof(proof) => {
                self.reports.push(PillarReport::Checkpoint(proof))
            }
            PillarMessage::Forward(bundle) => {
                self.reports.push(PillarReport::Forwarded(from, bundle))
            }
            PillarMessage::Suspicions(all) => self.reports.push(PillarReport::Suspicions(all)),
            PillarMessage::NewViewAck(start, by) => self.reports.push(PillarReport::Ack(start, by)),
            PillarMessage::ViewProof(proof) => self.reports.push(PillarReport::Established(proof)),
        }
    }

    fn run_commands(&mut self, out: &mut Out) {
        while let Some(command) = self.commands.pop_front() {
            match command {
                // A VIEW-CHANGE must include every PREPARE that advanced the counter.
                PillarCommand::LeaveView { .. } if self.awaits_own_prepare() => {
                    return self.commands.push_front(command);
                }
                PillarCommand::LeaveView { to, certificate } => self.leave_view(to, certificate),
                PillarCommand::CreateNewView { certificate, last_order } => {
                    self.create_new_view(*certificate, last_order)
                }
                PillarCommand::Enter(new_view, proof) => self.enter_view(*new_view, proof, out),
                PillarCommand::Propose(order, bundles) => self.propose(order, Batch::new(bundles)),
                PillarCommand::Stabilize(proof) => self.stabilize(proof),
                PillarCommand::VoteForCheckpoint(checkpoint) => {
                    let statement = statements::checkpoint(&checkpoint);
                    self.certify(statement, AwaitingCertificate::Checkpoint(checkpoint));
                }
                PillarCommand::Suspect(view) => {
                    self.certify(statements::suspicion(view), AwaitingCertificate::Suspicion(view));
                }
                PillarCommand::Acknowledge(start) => {
                    self.certify(statements::new_view_ack(&start), AwaitingCertificate::Ack(start));
                }
            }
        }
    }

    fn awaits_own_prepare(&self) -> bool {
        self.awaiting
            .iter()
            .any(|one| matches!(one, PendingCall::Tag(AwaitingCertificate::Prepare(..))))
    }

    fn certify(&mut self, statement: CounterStatement, what: AwaitingCertificate) {
        if let Some(step) = statement.steps.first() {
            self.counter = step.to;
        }
        self.calls.push(CounterRequest::Certify(statement));
        self.awaiting.push_back(PendingCall::Tag(what));
    }

    fn on_certified(&mut self, what: AwaitingCertificate, tag: Tag, out: &mut Out) {
        let by = ReplicaTag { node: self.context.me, tag };
        let message = match what {
            AwaitingCertificate::Prepare(proposal, batch) => {
                return self.send_prepare(Prepare { proposal, tag }, batch, out);
            }
            AwaitingCertificate::ViewChange(body, previous) => {
                return self.send_view_change(ViewChange { body: *body, previous, tag }, out);
            }
            AwaitingCertificate::Reproposal(proposal) => {
                return self.transition.reproposals.push(Prepare { proposal, tag });
            }
            AwaitingCertificate::NewView => return self.send_new_view(tag, out),
            AwaitingCertificate::Commit(proposal) => PillarMessage::Commit(proposal, by),
            AwaitingCertificate::Checkpoint(checkpoint) => {
                PillarMessage::CheckpointVote(checkpoint, by)
            }
            AwaitingCertificate::Suspicion(view) => {
                PillarMessage::Suspicions(vec![Suspicion { view, by }])
            }
            AwaitingCertificate::Ack(start) => PillarMessage::NewViewAck(start, by),
        };
        out.broadcast(message.clone());
        self.accept(self.context.me, message, out);
    }

    fn log_rejection(&mut self, peer: NodeId, error: &ValidationError) {
        if !mem::replace(&mut self.peers[peer.index()].rejection_logged, true) {
            tracing::warn!(%peer, pillar = self.index, "dropped a peer's message: {error}");
        }
    }
}
