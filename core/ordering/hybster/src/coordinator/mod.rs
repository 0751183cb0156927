//! The coordinator: the little of a replica that concerns all of its pillars at once.

mod assembly;
mod grievances;
mod succession;
#[cfg(test)]
mod tests;

use troika_pacing::{Backlog, Source, Watch, Window, Workload, pipeline_depth};
use troika_wire::boundary::Cause;
use troika_wire::bundle::BundleSeal;
use troika_wire::ordering::{LaneOutput, ToOrdering};
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use self::grievances::Grievances;
use self::succession::Succession;
use crate::audit;
use crate::internal::{Command, Out, Report};
use crate::messages::{CheckpointProof, Message};
use crate::roles::Roles;

pub struct Coordinator {
    seat: ReplicaContext,
    view: View,
    established: bool,
    next_order: OrderNumber,
    backlog: Backlog,
    grievances: Grievances,
    window: Window<CheckpointProof>,
    watch: Watch,
    workload: Workload,
    succession: Succession,
    commands: Vec<(u8, Command)>,
}

impl Coordinator {
    /// Timers outlive epochs, or a leader could escape them by restarting its accomplice.
    pub fn new(seat: ReplicaContext, predecessor: Option<Self>, out: &mut Out) -> Self {
        let (mut backlog, watch) = match predecessor {
            Some(Self { backlog, watch, .. }) => (backlog, watch),
            None => (Backlog::default(), Watch::new(&seat)),
        };
        backlog.propose_all_again();
        let base = seat.members.base().order;
        let coordinator = Self {
            view: 0,
            established: true,
            next_order: base + 1,
            backlog,
            grievances: Grievances::default(),
            window: Window::from(base),
            watch,
            workload: Workload::new(seat.settings.pillars),
            succession: Succession::new(&seat),
            commands: Vec::new(),
            seat,
        };
        coordinator.publish_status(out);
        coordinator
    }

    pub fn handle_input(&mut self, input: ToOrdering, out: &mut Out) {
        match input {
            ToOrdering::Enter(_) => {}
            ToOrdering::Depose(epoch, view) => {
                if (epoch, view) == (self.seat.members.epoch(), self.view) {
                    self.suspect(Cause::Deposed);
                }
            }
            ToOrdering::Submit(bundle) => {
                self.backlog.add(Source::Troxy(bundle.id().origin), bundle)
            }
            ToOrdering::Executed { order, bundles } => {
                bundles.iter().for_each(|seal| self.settle(seal));
                self.window.executed(order);
                self.move_window(out);
            }
            ToOrdering::Checkpoint(checkpoint) => {
                let pillar = self.seat.pillar_of_checkpoint(checkpoint.order);
                self.commands.push((pillar, Command::VoteForCheckpoint(checkpoint)));
            }
        }
    }

    pub fn handle_report(&mut self, report: Report, out: &mut Out) {
        match report {
            Report::Forwarded(from, bundle) => {
                if self.leads() {
                    self.backlog.add(Source::Follower(from), bundle);
                }
                return;
            }
            Report::Decided { pillar, below } => return self.workload.decided_below(pillar, below),
            Report::Checkpoint(proof) => {
                self.window.add_proof(proof.order(), proof);
                return self.move_window(out);
            }
            Report::Suspicions(suspicions) => self.succession.add_suspicions(suspicions),
            Report::Part { from, pillar, held } => self.add_part(from, pillar, *held),
            Report::Ack(start, by) => self.add_ack(start, by),
            Report::Established(proof) => self.add_view_proof(proof),
        }
        self.advance_view(out);
    }

    pub fn heard_from(&mut self, peer: NodeId) {
        self.watch.heard_from(peer);
    }

    pub fn lost(&mut self, peer: NodeId) {
        self.watch.lost(peer);
    }

    pub fn tick(&mut self, out: &mut Out) {
        let executed = self.window.last_executed();
        self.backlog.tick(executed, self.workload.tick(executed));
        self.watch.tick(self.established);
        if let Some(proof) = self.window.tick() {
            self.stabilize(proof, out);
        }
        if self.established && !self.leads() {
            for bundle in self.backlog.due_for_forwarding() {
                out.send(self.seat.leader(self.view), Message::Forward(bundle.clone()));
            }
        }
        self.tick_view(out);
    }

    pub fn end_turn(&mut self) {
        if self.watch.is_lost(self.seat.leader(self.view)) {
            self.suspect(Cause::LinkDown);
        }
        if self.established && self.leads() {
            self.propose();
        }
    }

    pub fn take_commands(&mut self) -> Vec<(u8, Command)> {
        std::mem::take(&mut self.commands)
    }

    pub fn retained(&self) -> usize {
        self.backlog.retained() + self.window.retained() + self.succession.retained()
    }

    fn settle(&mut self, seal: &BundleSeal) {
        let (now, timeout) = (self.backlog.ticks(), self.watch.timeout_ticks());
        if let Some(Source::Troxy(_)) = self.backlog.settle(seal)
            && self.established
            && self.grievances.executed(&seal.header, now, timeout, &self.seat.settings)
        {
            self.suspect(Cause::Unanswered);
        }
    }

    fn leads(&self) -> bool {
        self.seat.leader(self.view) == self.seat.me
    }

    /// Batching adapts without a timer: an idle pipeline takes a lone bundle at once, and while
    /// it is busy bundles gather, unless they fill a batch. Order numbers are given out one after
    /// the other, so an idle pillar leaves no gap.
    fn propose(&mut self) {
        let settings = self.seat.settings;
        let depth = pipeline_depth(&settings);
        while self.next_order <= self.window.stable() + settings.window {
            let busy = self.next_order > self.window.last_executed() + depth;
            let Some(bundles) = self.backlog.next_batch(settings.batch_bundles_max(), busy) else {
                return;
            };
            let order = self.next_order;
            self.next_order += 1;
            self.commands.push((self.seat.pillar_of(order), Command::Propose(order, bundles)));
        }
    }

    fn move_window(&mut self, out: &mut Out) {
        if let Some(proof) = self.window.destination() {
            self.stabilize(proof, out);
        }
    }

    fn stabilize(&mut self, proof: CheckpointProof, out: &mut Out) {
        if !self.window.advance(proof.order()) {
            return;
        }
        self.next_order = self.next_order.max(proof.order() + 1);
        if proof.order() > self.window.last_executed() {
            // Execution will skip batches, and never report the bundles in them.
            self.backlog.propose_all_again();
        }
        out.output(LaneOutput::Execution(self.seat.members.epoch(), audit::stable(&proof)));
        for pillar in 0..self.seat.settings.pillars {
            self.commands.push((pillar, Command::Stabilize(proof.clone())));
        }
    }
}
