//! The broker's state for one epoch, and the dispatch of its inputs.

mod checkpoints;
mod ordering;
mod repair;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use troika_pacing::{Backlog, BundleSource, ExecutionMonitor, FailureDetector, OrderingWindow};
use troika_splitbft::{
    CompartmentRequest, QuorumProof, Signable, SignatureVerifier, Signed, SignedVote,
    ToConfirmation, ToPreparation,
};
use troika_wire::boundary::{LaneStatus, PillarStatus, SuspicionCause};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Checkpoint, LaneOutput, ToOrdering};
use troika_wire::stage::Effects;
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use self::repair::RepairState;
use self::views::ViewState;
use crate::log::BrokerLog;
use crate::messages::BrokerMessage;
use crate::view_change_collector::ViewChangeCollector;
use crate::votes::VoteSet;

pub struct Broker {
    verifier: SignatureVerifier,
    current: ViewState,
    /// The highest view that each node has requested, including this node.
    requested_views: Vec<View>,
    collector: ViewChangeCollector,
    log: BrokerLog,
    /// The next order number to vote on. Preparation votes only in increasing order.
    next_vote: OrderNumber,
    next_decision: OrderNumber,
    stable: QuorumProof<Checkpoint>,
    checkpoint_votes: BTreeMap<OrderNumber, VoteSet<Checkpoint>>,
    window: OrderingWindow<QuorumProof<Checkpoint>>,
    backlog: Backlog,
    detector: FailureDetector,
    execution_monitor: ExecutionMonitor,
    repair: RepairState,
    /// Peers that sent an invalid signature. They are ignored until the next tick, which bounds the
    /// verification work that they can cause.
    invalid_senders: BTreeSet<NodeId>,
    published: Option<PillarStatus>,
    pub out: Effects<BrokerMessage, LaneOutput<Signed<Checkpoint>, CompartmentRequest>>,
    pub calls: Vec<CompartmentRequest>,
}

impl Broker {
    /// Keeps the timers of the previous epoch. Otherwise a faulty leader could reset them by having
    /// another faulty node restart.
    pub fn new(
        verifier: SignatureVerifier,
        certificate: Box<EpochCertificate>,
        previous: Option<Self>,
    ) -> Self {
        let (mut backlog, detector) = match previous {
            Some(Self { backlog, detector, .. }) => (backlog, detector),
            None => (Backlog::default(), FailureDetector::new(&verifier.context)),
        };
        backlog.propose_all_again();
        let (base, nodes) = (certificate.members().base(), certificate.members().size());
        let mut broker = Self {
            verifier,
            current: ViewState { established: true, ..ViewState::default() },
            requested_views: vec![0; nodes],
            collector: ViewChangeCollector::default(),
            log: BrokerLog::new(),
            next_vote: base.order + 1,
            next_decision: base.order + 1,
            stable: QuorumProof { statement: base, by: Vec::new() },
            checkpoint_votes: BTreeMap::new(),
            window: OrderingWindow::from(base.order),
            backlog,
            detector,
            execution_monitor: ExecutionMonitor::new(1),
            repair: RepairState::new(nodes),
            invalid_senders: BTreeSet::new(),
            published: None,
            out: Effects::default(),
            calls: vec![
                CompartmentRequest::Preparation(ToPreparation::EnterEpoch(certificate.clone())),
                CompartmentRequest::Confirmation(ToConfirmation::EnterEpoch(certificate)),
            ],
        };
        broker.publish_view();
        broker
    }

    pub fn handle_input(&mut self, input: ToOrdering) {
        match input {
            ToOrdering::Submit(bundle) => {
                self.backlog.add(BundleSource::Troxy(bundle.id().origin), bundle)
            }
            ToOrdering::Executed { order, bundles } => {
                bundles.iter().for_each(|tagged| _ = self.backlog.remove(tagged));
                self.window.record_executed(order);
                self.advance_window();
            }
            ToOrdering::TransferLeadership(epoch, view) => {
                if (epoch, view) == (self.context().epoch(), self.current.view) {
                    self.suspect(SuspicionCause::Deposed);
                }
            }
            // The lane handles `Enter`, and the execution gate handles `Checkpoint`.
            ToOrdering::Enter(_) | ToOrdering::Checkpoint(_) => {}
        }
    }

    pub fn handle_message(&mut self, from: NodeId, message: BrokerMessage) {
        if self.invalid_senders.contains(&from) {
            return;
        }
        self.detector.record_activity(from);
        match message {
            BrokerMessage::PrePrepare(first, batch) if first.by.node == from => {
                self.handle_pre_prepare(first, batch)
            }
            BrokerMessage::Prepare(vote) if vote.by.node == from => self.handle_prepare(vote),
            BrokerMessage::Commit(vote) if vote.by.node == from => self.handle_commit(vote),
            BrokerMessage::CheckpointVote(vote) if vote.by.node == from => {
                self.handle_checkpoint_vote(vote)
            }
            BrokerMessage::Decision(proof, batch) => self.handle_decision(from, proof, batch),
            BrokerMessage::Stable(proof) => self.handle_stable_checkpoint(from, proof),
            BrokerMessage::Forward(bundle) if self.is_leader() => {
                self.backlog.add(BundleSource::Follower(from), bundle)
            }
            BrokerMessage::ViewChange(set) => self.handle_view_change(from, *set),
            BrokerMessage::NewView(new_view) => self.handle_new_view(from, new_view),
            BrokerMessage::Progress(progress) => self.handle_progress(from, progress, false),
            BrokerMessage::Gap(progress) => self.handle_progress(from, progress, true),
            BrokerMessage::FetchBatches(wanted) => self.send_batches(from, &wanted),
            BrokerMessage::Batch(batch) if batch.is_within_limits() => {
                self.collector.add_batch(batch);
                self.try_create_new_view();
            }
            _ => {}
        }
    }

    pub fn handle_own_vote(&mut self, vote: SignedVote) {
        match vote {
            SignedVote::Prepare(vote) => self.send_prepare(vote),
            SignedVote::Commit(vote) => self.send_commit(vote),
            SignedVote::ViewChange(view_change) => self.handle_own_view_change(view_change),
            SignedVote::NewView(new_view) => self.send_new_view(new_view),
        }
    }

    pub fn handle_link_lost(&mut self, peer: NodeId) {
        self.detector.link_lost(peer);
    }

    pub fn end_turn(&mut self, ticked: bool) {
        if ticked {
            self.tick();
        }
        if self.detector.is_link_lost(self.leader()) {
            self.suspect(SuspicionCause::LinkDown);
        }
        if self.current.established && self.is_leader() {
            self.propose();
        }
    }

    pub fn retained(&self) -> usize {
        self.log.len()
            + self.checkpoint_votes.len()
            + self.backlog.retained()
            + self.window.retained()
            + self.collector.retained()
            + self.current.reproposals.len()
    }

    fn tick(&mut self) {
        self.execution_monitor.record_decided_below(0, self.next_decision);
        let executed = self.window.last_executed();
        self.backlog.tick(executed, self.execution_monitor.tick(executed));
        self.detector.tick(self.current.established);
        self.invalid_senders.clear();
        self.repair.tick(self.next_decision);
        if let Some(proof) = self.window.tick() {
            self.stabilize(proof);
        }
        if self.current.established && !self.is_leader() {
            let leader = self.leader();
            for bundle in self.backlog.due_for_forwarding() {
                self.out.send(leader, BrokerMessage::Forward(bundle.clone()));
            }
        }
        self.tick_view();
        self.out.broadcast(BrokerMessage::Progress(self.progress()));

        let (next_order, checkpoint) = (self.next_decision, self.window.stable());
        let status = PillarStatus { pillar: 0, next_order, checkpoint };
        if self.published.replace(status) != Some(status) {
            self.out.output(LaneOutput::Troxy(LaneStatus::Pillar(status)));
        }
    }

    fn verify_proof<T: Signable>(&mut self, from: NodeId, proof: &QuorumProof<T>) -> bool {
        let is_valid = self.verifier.is_proven(proof);
        self.invalid_senders.extend((!is_valid).then_some(from));
        is_valid
    }

    fn context(&self) -> &ReplicaContext {
        &self.verifier.context
    }

    fn leader(&self) -> NodeId {
        self.context().leader(self.current.view)
    }

    fn is_leader(&self) -> bool {
        self.leader() == self.context().me
    }

    fn high_water_mark(&self) -> OrderNumber {
        self.window.stable() + self.context().settings.window
    }

    /// Messages are accepted up to one window above the high water mark, because peers may advance
    /// their windows first.
    fn is_in_receive_window(&self, order: OrderNumber) -> bool {
        order > self.window.stable()
            && order <= self.high_water_mark() + self.context().settings.window
    }
}
