//! The broker in one epoch.

mod checkpoints;
mod ordering;
mod repair;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use troika_pacing::{Backlog, Source, Watch, Window, Workload};
use troika_splitbft::{
    Call, Proven, Signed, Statement, ToConfirmation, ToPreparation, Verifier, Vote,
};
use troika_wire::boundary::{Cause, PillarStatus};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Checkpoint, LaneOutput, ToOrdering};
use troika_wire::stage::Effects;
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use self::repair::Repair;
use self::views::Standing;
use crate::ballots::Ballots;
use crate::candidacy::Candidacy;
use crate::log::Log;
use crate::messages::Message;

pub struct Broker {
    verifier: Verifier,
    standing: Standing,
    /// Each node's highest, this one's too.
    wishes: Vec<View>,
    candidacy: Candidacy,
    log: Log,
    /// Preparation votes on rising order numbers.
    next_vote: OrderNumber,
    next_decision: OrderNumber,
    stable: Proven<Checkpoint>,
    checkpoint_votes: BTreeMap<OrderNumber, Ballots<Checkpoint>>,
    window: Window<Proven<Checkpoint>>,
    backlog: Backlog,
    watch: Watch,
    workload: Workload,
    repair: Repair,
    /// Not heard until the next tick, so that none can keep this thread verifying.
    forgers: BTreeSet<NodeId>,
    published: Option<PillarStatus>,
    pub out: Effects<Message, LaneOutput<Signed<Checkpoint>, Call>>,
    pub calls: Vec<Call>,
}

impl Broker {
    /// Timers outlive epochs, or a leader could escape them by restarting its accomplice.
    pub fn new(
        verifier: Verifier,
        certificate: Box<EpochCertificate>,
        predecessor: Option<Self>,
    ) -> Self {
        let (mut backlog, watch) = match predecessor {
            Some(Self { backlog, watch, .. }) => (backlog, watch),
            None => (Backlog::default(), Watch::new(&verifier.seat)),
        };
        backlog.propose_all_again();
        let (base, nodes) = (certificate.members().base(), certificate.members().size());
        let mut broker = Self {
            verifier,
            standing: Standing { established: true, ..Standing::default() },
            wishes: vec![0; nodes],
            candidacy: Candidacy::default(),
            log: Log::new(),
            next_vote: base.order + 1,
            next_decision: base.order + 1,
            stable: Proven { statement: base, by: Vec::new() },
            checkpoint_votes: BTreeMap::new(),
            window: Window::from(base.order),
            backlog,
            watch,
            workload: Workload::new(1),
            repair: Repair::new(nodes),
            forgers: BTreeSet::new(),
            published: None,
            out: Effects::default(),
            calls: vec![
                Call::Preparation(ToPreparation::EnterEpoch(certificate.clone())),
                Call::Confirmation(ToConfirmation::EnterEpoch(certificate)),
            ],
        };
        broker.publish_view();
        broker
    }

    pub fn handle_input(&mut self, input: ToOrdering) {
        match input {
            ToOrdering::Submit(bundle) => {
                self.backlog.add(Source::Troxy(bundle.id().origin), bundle)
            }
            ToOrdering::Executed { order, bundles } => {
                bundles.iter().for_each(|seal| _ = self.backlog.settle(seal));
                self.window.executed(order);
                self.move_window();
            }
            ToOrdering::Depose(epoch, view) => {
                if (epoch, view) == (self.seat().members.epoch(), self.standing.view) {
                    self.suspect(Cause::Deposed);
                }
            }
            // The lane takes the first, and the gate the second.
            ToOrdering::Enter(_) | ToOrdering::Checkpoint(_) => {}
        }
    }

    pub fn handle_message(&mut self, from: NodeId, message: Message) {
        if self.forgers.contains(&from) {
            return;
        }
        self.watch.heard_from(from);
        match message {
            Message::PrePrepare(first, batch) if first.by.node == from => {
                self.hear_leader(first, batch)
            }
            Message::Prepare(vote) if vote.by.node == from => self.count_prepare(vote),
            Message::Commit(vote) if vote.by.node == from => self.count_commit(vote),
            Message::CheckpointVote(vote) if vote.by.node == from => {
                self.count_checkpoint_vote(vote)
            }
            Message::Decision(proof, batch) => self.hear_decision(from, proof, batch),
            Message::Stable(proof) => self.hear_stable(from, proof),
            Message::Forward(bundle) if self.leads() => {
                self.backlog.add(Source::Follower(from), bundle)
            }
            Message::ViewChange(dossier) => self.hear_view_change(from, *dossier),
            Message::NewView(new_view) => self.hear_new_view(from, new_view),
            Message::Progress(progress) => self.hear_progress(from, progress, false),
            Message::Gap(progress) => self.hear_progress(from, progress, true),
            Message::FetchBatches(wanted) => self.send_batches(from, &wanted),
            Message::Batch(batch) if batch.is_within_limits() => {
                self.candidacy.add_batch(batch);
                self.try_to_open_view();
            }
            _ => {}
        }
    }

    pub fn handle_own_vote(&mut self, vote: Vote) {
        match vote {
            Vote::Prepare(vote) => self.send_prepare(vote),
            Vote::Commit(vote) => self.send_commit(vote),
            Vote::ViewChange(view_change) => self.keep_view_change(view_change),
            Vote::NewView(new_view) => self.send_new_view(new_view),
        }
    }

    pub fn lost(&mut self, peer: NodeId) {
        self.watch.lost(peer);
    }

    pub fn end_turn(&mut self, ticked: bool) {
        if ticked {
            self.tick();
        }
        if self.watch.is_lost(self.leader()) {
            self.suspect(Cause::LinkDown);
        }
        if self.standing.established && self.leads() {
            self.propose();
        }
    }

    pub fn retained(&self) -> usize {
        self.log.len()
            + self.checkpoint_votes.len()
            + self.backlog.retained()
            + self.window.retained()
            + self.candidacy.retained()
            + self.standing.owed.len()
    }

    fn tick(&mut self) {
        self.workload.decided_below(0, self.next_decision);
        let executed = self.window.last_executed();
        self.backlog.tick(executed, self.workload.tick(executed));
        self.watch.tick(self.standing.established);
        self.forgers.clear();
        self.repair.tick(self.next_decision);
        if let Some(proof) = self.window.tick() {
            self.stabilize(proof);
        }
        if self.standing.established && !self.leads() {
            let leader = self.leader();
            for bundle in self.backlog.due_for_forwarding() {
                self.out.send(leader, Message::Forward(bundle.clone()));
            }
        }
        self.tick_view();
        self.out.broadcast(Message::Progress(self.progress()));

        let (next_order, checkpoint) = (self.next_decision, self.window.stable());
        let status = PillarStatus { pillar: 0, next_order, checkpoint };
        if self.published.replace(status) != Some(status) {
            self.out.output(LaneOutput::Pillar(status));
        }
    }

    fn believes<T: Statement>(&mut self, from: NodeId, proof: &Proven<T>) -> bool {
        let holds = self.verifier.is_proven(proof);
        self.forgers.extend((!holds).then_some(from));
        holds
    }

    fn seat(&self) -> &ReplicaContext {
        &self.verifier.seat
    }

    fn leader(&self) -> NodeId {
        self.seat().members.leader(self.standing.view)
    }

    fn leads(&self) -> bool {
        self.leader() == self.seat().me
    }

    fn window_top(&self) -> OrderNumber {
        self.window.stable() + self.seat().settings.window
    }

    /// It listens a window further than it votes, since others may move theirs first.
    fn is_of_interest(&self, order: OrderNumber) -> bool {
        order > self.window.stable() && order <= self.window_top() + self.seat().settings.window
    }
}
