//! The coordinator handles what spans all pillars: batching, the window and view changes.

mod assembler;
mod censorship;
#[cfg(test)]
mod tests;
mod view_change;

use troika_pacing::{
    Backlog, BundleSource, ExecutionMonitor, FailureDetector, OrderingWindow, pipeline_depth,
};
use troika_wire::boundary::SuspicionCause;
use troika_wire::bundle::TaggedHeader;
use troika_wire::ordering::{LaneOutput, ToOrdering};
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use self::censorship::CensorshipDetector;
use self::view_change::ViewChangeState;
use crate::internal::{Out, PillarCommand, PillarReport};
use crate::messages::{CheckpointProof, PillarMessage};
use crate::stored_proofs;

pub struct Coordinator {
    context: ReplicaContext,
    view: View,
    established: bool,
    next_order: OrderNumber,
    /// The bundles that have not been executed yet.
    backlog: Backlog,
    censorship: CensorshipDetector,
    window: OrderingWindow<CheckpointProof>,
    detector: FailureDetector,
    execution_monitor: ExecutionMonitor,
    view_change: ViewChangeState,
    commands: Vec<(u8, PillarCommand)>,
}

impl Coordinator {
    /// Keeps the timers of the previous epoch. Otherwise a faulty leader could reset them by having
    /// another faulty node restart.
    pub fn new(context: ReplicaContext, previous: Option<Self>, out: &mut Out) -> Self {
        let (mut backlog, detector) = match previous {
            Some(Self { backlog, detector, .. }) => (backlog, detector),
            None => (Backlog::default(), FailureDetector::new(&context)),
        };
        backlog.propose_all_again();
        let base = context.members.base().order;
        let coordinator = Self {
            view: 0,
            established: true,
            next_order: base + 1,
            backlog,
            censorship: CensorshipDetector::default(),
            window: OrderingWindow::from(base),
            detector,
            execution_monitor: ExecutionMonitor::new(context.settings.pillars),
            view_change: ViewChangeState::new(&context),
            commands: Vec::new(),
            context,
        };
        coordinator.publish_status(out);
        coordinator
    }

    pub fn handle_input(&mut self, input: ToOrdering, out: &mut Out) {
        match input {
            ToOrdering::Enter(_) => {}
            ToOrdering::TransferLeadership(epoch, view) => {
                if (epoch, view) == (self.context.epoch(), self.view) {
                    self.suspect(SuspicionCause::Deposed);
                }
            }
            ToOrdering::Submit(bundle) => {
                self.backlog.add(BundleSource::Troxy(bundle.id().origin), bundle)
            }
            ToOrdering::Executed { order, bundles } => {
                bundles.iter().for_each(|tagged| self.on_bundle_executed(tagged));
                self.window.record_executed(order);
                self.advance_window(out);
            }
            ToOrdering::Checkpoint(checkpoint) => {
                let pillar = self.context.pillar_of_checkpoint(checkpoint.order);
                self.commands.push((pillar, PillarCommand::VoteForCheckpoint(checkpoint)));
            }
        }
    }

    pub fn handle_report(&mut self, report: PillarReport, out: &mut Out) {
        match report {
            PillarReport::Forwarded(from, bundle) => {
                if self.is_leader() {
                    self.backlog.add(BundleSource::Follower(from), bundle);
                }
                return;
            }
            PillarReport::Decided { pillar, below } => {
                return self.execution_monitor.record_decided_below(pillar, below);
            }
            PillarReport::Checkpoint(proof) => {
                self.window.add_proof(proof.order(), proof);
                return self.advance_window(out);
            }
            PillarReport::Suspicions(suspicions) => self.view_change.add_suspicions(suspicions),
            PillarReport::Part { from, pillar, held } => self.add_part(from, pillar, *held),
            PillarReport::Ack(start, by) => self.add_ack(start, by),
            PillarReport::Established(proof) => self.add_view_proof(proof),
        }
        self.advance_view(out);
    }

    pub fn record_activity(&mut self, peer: NodeId) {
        self.detector.record_activity(peer);
    }

    pub fn handle_link_lost(&mut self, peer: NodeId) {
        self.detector.link_lost(peer);
    }

    pub fn tick(&mut self, out: &mut Out) {
        let executed = self.window.last_executed();
        self.backlog.tick(executed, self.execution_monitor.tick(executed));
        self.detector.tick(self.established);
        if let Some(proof) = self.window.tick() {
            self.stabilize(proof, out);
        }
        if self.established && !self.is_leader() {
            for bundle in self.backlog.due_for_forwarding() {
                out.send(self.context.leader(self.view), PillarMessage::Forward(bundle.clone()));
            }
        }
        self.tick_view(out);
    }

    pub fn end_turn(&mut self) {
        if self.detector.is_link_lost(self.context.leader(self.view)) {
            self.suspect(SuspicionCause::LinkDown);
        }
        if self.established && self.is_leader() {
            self.propose();
        }
    }

    pub fn take_commands(&mut self) -> Vec<(u8, PillarCommand)> {
        std::mem::take(&mut self.commands)
    }

    pub fn retained(&self) -> usize {
        self.backlog.retained() + self.window.retained() + self.view_change.retained()
    }

    fn on_bundle_executed(&mut self, tagged: &TaggedHeader) {
        let (now, timeout) = (self.backlog.ticks(), self.detector.timeout_ticks());
        if let Some(BundleSource::Troxy(_)) = self.backlog.remove(tagged)
            && self.established
            && self.censorship.record_executed(&tagged.header, now, timeout, &self.context.settings)
        {
            // Troxy keeps resending this bundle, so it cannot be getting a quorum of receipts.
            self.suspect(SuspicionCause::Unanswered);
        }
    }

    fn is_leader(&self) -> bool {
        self.context.leader(self.view) == self.context.me
    }

    /// Batches without a timer: an idle pipeline proposes a single bundle immediately, and a busy
    /// one proposes only full batches. Order numbers are assigned consecutively, so an idle pillar
    /// leaves no gap.
    fn propose(&mut self) {
        let settings = self.context.settings;
        let (depth, bundles_max) = (pipeline_depth(&settings), settings.batch_bundles_max());
        while self.next_order <= self.window.stable() + settings.window {
            let busy = self.next_order > self.window.last_executed() + depth;
            let Some(bundles) = self.backlog.next_batch(bundles_max, busy) else { return };
            let propose = PillarCommand::Propose(self.next_order, bundles);
            self.commands.push((self.context.pillar_of(self.next_order), propose));
            self.next_order += 1;
        }
    }

    fn advance_window(&mut self, out: &mut Out) {
        if let Some(proof) = self.window.next_stable() {
            self.stabilize(proof, out);
        }
    }

    fn stabilize(&mut self, proof: CheckpointProof, out: &mut Out) {
        if !self.window.advance(proof.order()) {
            return;
        }
        self.next_order = self.next_order.max(proof.order() + 1);
        if proof.order() > self.window.last_executed() {
            // Execution will skip batches, so it will never report their bundles as executed.
            self.backlog.propose_all_again();
        }
        out.output(LaneOutput::Execution(self.context.epoch(), stored_proofs::stable(&proof)));
        for pillar in 0..self.context.settings.pillars {
            self.commands.push((pillar, PillarCommand::Stabilize(proof.clone())));
        }
    }
}
