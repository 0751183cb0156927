//! The view change: when to leave a view and how to enter the next.
//!
//! A Confirmation that has left a view never commits in it again. So a broker first only *requests*
//! the next view. It joins a request made by f+1 nodes, and leaves once an ordering quorum has made
//! it. By then f+1 correct nodes have made the request, so all correct nodes will follow.

use std::collections::BTreeMap;

use troika_splitbft::CompartmentRequest::{Confirmation, Preparation};
use troika_splitbft::{Signed, ToConfirmation, ToPreparation, ViewChange, ViewChangeSet};
use troika_wire::boundary::{LaneStatus, OrderingStatus, SuspicionCause};
use troika_wire::bundle::Batch;
use troika_wire::ordering::LaneOutput;
use troika_wire::{NodeId, OrderNumber, View};

use super::Broker;
use crate::messages::BrokerMessage;

/// State that is reset at each view change.
#[derive(Default)]
pub struct ViewState {
    pub view: View,
    pub established: bool,
    /// Why this node suspected the previous leader. `suspected` is the same for the current leader.
    pub cause: Option<SuspicionCause>,
    pub suspected: Option<SuspicionCause>,
    pub ticks_unestablished: u64,
    pub view_change: Option<Signed<ViewChange>>,
    /// Whether the leader has asked its Preparation to sign the NEW-VIEW.
    pub new_view_requested: bool,
    pub new_view: Option<Box<Signed<ViewChangeSet>>>,
    /// Batches from earlier views that the leader has yet to propose again.
    pub reproposals: BTreeMap<OrderNumber, Batch>,
    pub last_reproposal: OrderNumber,
}

impl Broker {
    pub(super) fn tick_view(&mut self) {
        let timeout = self.detector.timeout_ticks();
        if !self.current.established {
            self.current.ticks_unestablished += 1;
            self.send_view_change();
        }
        if !self.current.established {
            if self.current.ticks_unestablished > timeout {
                self.suspect(SuspicionCause::ViewNotEstablished);
            }
        } else if self.detector.is_silent(self.leader()) {
            self.suspect(SuspicionCause::Silent);
        } else if self.backlog.longest_wait_ticks(&self.context().settings) > timeout {
            self.suspect(SuspicionCause::BundleWaited);
        }
    }

    pub(super) fn suspect(&mut self, why: SuspicionCause) {
        if self.current.suspected.is_none() {
            let (view, leader) = (self.current.view, self.leader());
            tracing::warn!(view, %leader, "suspecting the leader: {why}");
            self.current.suspected = Some(why);
            self.handle_view_request(self.context().me, view.saturating_add(1));
        }
    }

    pub(super) fn handle_view_request(&mut self, from: NodeId, requested_view: View) {
        if requested_view <= self.requested_views[from.index()] {
            return;
        }
        let me = self.context().me.index();
        let before = self.requested_views[me];
        self.requested_views[from.index()] = requested_view;
        self.requested_views[me] =
            self.requested_views[me].max(self.view_requested_by(self.context().quorum()));

        let common = self.view_requested_by(self.context().ordering_quorum());
        if common > self.current.view {
            self.start_view_change(common);
            self.calls.push(Confirmation(ToConfirmation::StartViewChange(common)));
            self.publish_view();
            self.try_create_new_view();
        }
        if self.requested_views[me] > before {
            self.out.broadcast(BrokerMessage::Progress(self.progress()));
        }
    }

    /// The highest view v such that at least `nodes` nodes have requested v or a later view.
    fn view_requested_by(&self, nodes: usize) -> View {
        let mut requested_views = self.requested_views.clone();
        requested_views.sort_unstable();
        requested_views[requested_views.len() - nodes]
    }

    fn start_view_change(&mut self, view: View) {
        tracing::info!(view, leader = %self.context().leader(view), "changing view");
        self.current = ViewState { view, cause: self.current.suspected, ..ViewState::default() };
        self.collector.remove_through(view - 1);
        self.detector.on_view_change();
        for (order, slot) in &mut self.log {
            if slot.remove_invalid_proofs(&self.verifier) {
                self.next_decision = self.next_decision.min(*order);
            }
        }
    }

    /// Whether this node could still establish `view`.
    fn is_view_pending(&self, view: View) -> bool {
        (view, false) >= (self.current.view, self.current.established)
    }

    pub(super) fn handle_own_view_change(&mut self, view_change: Signed<ViewChange>) {
        if view_change.statement.view == self.current.view && !self.current.established {
            self.current.view_change = Some(view_change);
            self.send_view_change();
        }
    }

    fn send_view_change(&mut self) {
        let Some(view_change) = self.current.view_change.clone() else { return };
        let prepared = self.log.values().filter_map(|slot| slot.prepared.as_ref());
        let set = ViewChangeSet {
            view: self.current.view,
            view_changes: vec![view_change],
            checkpoint: self.stable.clone(),
            prepared: prepared.map(|(proof, _)| proof.clone()).collect(),
        };
        match self.is_leader() {
            true => self.handle_view_change(self.context().me, set),
            false => self.out.send(self.leader(), BrokerMessage::ViewChange(Box::new(set))),
        }
    }

    pub(super) fn handle_view_change(&mut self, from: NodeId, set: ViewChangeSet) {
        if self.context().leader(set.view) != self.context().me
            || !self.is_view_pending(set.view)
            || !set.view_changes.iter().map(|one| one.by.node).eq([from])
            || !self.repair.allow_request(from)
            || !set.is_valid(&self.verifier)
        {
            return;
        }
        let missing = self.collector.missing_batches(&set, self.window.stable(), &self.log);
        if !missing.is_empty() {
            self.out.send(from, BrokerMessage::FetchBatches(missing));
        }
        self.collector.add(from, set);
        self.try_create_new_view();
    }

    pub(super) fn try_create_new_view(&mut self) {
        let ViewState { view, established, new_view_requested, .. } = self.current;
        let may_create = self.is_leader() && !established && !new_view_requested;
        let quorum = self.context().ordering_quorum();
        let merge = || self.collector.merge(view, quorum, &self.stable, &self.log);
        let Some(set) = may_create.then(merge).flatten() else { return };
        let reproposals = set.proposals().filter_map(|one| {
            Some((one.order, self.collector.batch(one.order, one.batch, &self.log)?.clone()))
        });
        self.current.reproposals = reproposals.collect();
        self.current.new_view_requested = true;
        self.calls.push(Preparation(ToPreparation::CreateNewView(Box::new(set))));
    }

    pub(super) fn send_new_view(&mut self, new_view: Box<Signed<ViewChangeSet>>) {
        if self.is_view_pending(new_view.statement.view) {
            self.out.broadcast(BrokerMessage::NewView(new_view.clone()));
            self.enter_view(new_view);
        }
    }

    pub(super) fn handle_new_view(&mut self, from: NodeId, new_view: Box<Signed<ViewChangeSet>>) {
        let view = new_view.statement.view;
        if self.is_view_pending(view)
            && self.repair.allow_request(from)
            && self.verifier.is_signed_by_leader(&new_view, view)
            && new_view.statement.is_valid_new_view(&self.verifier)
        {
            self.calls.push(Preparation(ToPreparation::EnterView(new_view.clone())));
            self.enter_view(new_view);
        }
    }

    fn enter_view(&mut self, new_view: Box<Signed<ViewChangeSet>>) {
        let set = &new_view.statement;
        if set.view > self.current.view {
            self.start_view_change(set.view);
        }
        tracing::info!(view = set.view, "view established");
        let me = self.context().me.index();
        self.requested_views[me] = self.requested_views[me].max(set.view);
        self.collector.remove_through(set.view);
        self.backlog.reset_for_new_view();
        self.next_vote = set.checkpoint_order().max(self.window.stable()) + 1;
        self.current.last_reproposal = set.proposals().next_back().map_or(0, |last| last.order);
        self.current.established = true;
        self.add_proof(set.checkpoint.clone());
        self.current.new_view = Some(new_view);
        self.publish_view();
        self.prepare_pending();
    }

    pub(super) fn publish_view(&mut self) {
        let ViewState { view, established, cause, .. } = self.current;
        let (epoch, leader) = (self.context().epoch(), self.leader());
        let status = OrderingStatus { epoch, view, leader, established, cause };
        self.out.output(LaneOutput::Troxy(LaneStatus::Status(status)));
    }
}
