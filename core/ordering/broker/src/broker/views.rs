//! When to leave a view, and how the next is opened.
//!
//! A Confirmation that has left a view never commits in it again. So a broker only *wishes* to
//! leave, joins a wish that f+1 have, and leaves once an ordering quorum has it. Then f+1 correct
//! nodes have it too, and all will follow.

use std::collections::BTreeMap;

use troika_splitbft::{Call, Dossier, Signed, ToConfirmation, ToPreparation, ViewChange};
use troika_wire::boundary::{Cause, OrderingStatus};
use troika_wire::bundle::Batch;
use troika_wire::ordering::LaneOutput;
use troika_wire::{NodeId, OrderNumber, View};

use super::Broker;
use crate::messages::Message;

/// All that is of one view only.
#[derive(Default)]
pub struct Standing {
    pub view: View,
    pub established: bool,
    /// Why it suspected the leader before this one, and why this one.
    pub cause: Option<Cause>,
    pub suspected: Option<Cause>,
    pub ticks_unestablished: u64,
    pub view_change: Option<Signed<ViewChange>>,
    /// The leader has asked its Preparation for the NEW-VIEW.
    pub is_opening: bool,
    pub new_view: Option<Box<Signed<Dossier>>>,
    /// What the leader has yet to propose again.
    pub owed: BTreeMap<OrderNumber, Batch>,
    pub last_obligation: OrderNumber,
}

impl Broker {
    pub(super) fn tick_view(&mut self) {
        let timeout = self.watch.timeout_ticks();
        if !self.standing.established {
            self.standing.ticks_unestablished += 1;
            self.send_view_change();
        }
        if self.standing.ticks_unestablished > timeout && !self.standing.established {
            self.suspect(Cause::ViewNotEstablished);
        } else if self.standing.established && self.watch.is_silent(self.leader()) {
            self.suspect(Cause::Silent);
        } else if self.standing.established
            && self.backlog.longest_wait_ticks(&self.seat().settings) > timeout
        {
            self.suspect(Cause::BundleWaited);
        }
    }

    pub(super) fn suspect(&mut self, why: Cause) {
        if self.standing.suspected.is_none() {
            let (view, leader) = (self.standing.view, self.leader());
            tracing::warn!(view, %leader, "suspecting the leader: {why}");
            self.standing.suspected = Some(why);
            self.hear_wish(self.seat().me, view.saturating_add(1));
        }
    }

    pub(super) fn hear_wish(&mut self, from: NodeId, wish: View) {
        if wish <= self.wishes[from.index()] {
            return;
        }
        let me = self.seat().me.index();
        let before = self.wishes[me];
        self.wishes[from.index()] = wish;
        self.wishes[me] = self.wishes[me].max(self.wish_of(self.seat().quorum()));

        let common = self.wish_of(self.seat().ordering_quorum());
        if common > self.standing.view {
            self.begin_view(common);
            self.calls.push(Call::Confirmation(ToConfirmation::LeaveFor(common)));
            self.publish_view();
            self.try_to_open_view();
        }
        if self.wishes[me] > before {
            self.out.broadcast(Message::Progress(self.progress()));
        }
    }

    /// The highest view that so many nodes wish for, or go beyond.
    fn wish_of(&self, nodes: usize) -> View {
        let mut wishes = self.wishes.clone();
        wishes.sort_unstable();
        wishes[wishes.len() - nodes]
    }

    fn begin_view(&mut self, view: View) {
        tracing::info!(view, leader = %self.seat().members.leader(view), "changing view");
        self.standing = Standing { view, cause: self.standing.suspected, ..Standing::default() };
        self.candidacy.forget_through(view - 1);
        self.watch.left_view();
        for (order, slot) in &mut self.log {
            if slot.drop_false_proofs(&self.verifier) {
                self.next_decision = self.next_decision.min(*order);
            }
        }
    }

    /// Whether that view may yet be established here.
    fn awaits(&self, view: View) -> bool {
        (view, false) >= (self.standing.view, self.standing.established)
    }

    pub(super) fn keep_view_change(&mut self, view_change: Signed<ViewChange>) {
        if view_change.statement.view == self.standing.view && !self.standing.established {
            self.standing.view_change = Some(view_change);
            self.send_view_change();
        }
    }

    fn send_view_change(&mut self) {
        let Some(view_change) = self.standing.view_change.clone() else { return };
        let prepared = self.log.values().filter_map(|slot| slot.prepared.as_ref());
        let dossier = Dossier {
            view: self.standing.view,
            view_changes: vec![view_change],
            checkpoint: self.stable.clone(),
            prepared: prepared.map(|(proof, _)| proof.clone()).collect(),
        };
        match self.leads() {
            true => self.hear_view_change(self.seat().me, dossier),
            false => self.out.send(self.leader(), Message::ViewChange(Box::new(dossier))),
        }
    }

    pub(super) fn hear_view_change(&mut self, from: NodeId, dossier: Dossier) {
        if self.seat().members.leader(dossier.view) != self.seat().me
            || !self.awaits(dossier.view)
            || !dossier.view_changes.iter().map(|one| one.by.node).eq([from])
            || !self.repair.spend_on(from)
            || !dossier.holds(&self.verifier)
        {
            return;
        }
        let lacking = self.candidacy.lacking(&dossier, self.window.stable(), &self.log);
        if !lacking.is_empty() {
            self.out.send(from, Message::FetchBatches(lacking));
        }
        self.candidacy.add(from, dossier);
        self.try_to_open_view();
    }

    pub(super) fn try_to_open_view(&mut self) {
        let Standing { view, established, is_opening, .. } = self.standing;
        let may_open = self.leads() && !established && !is_opening;
        let merge =
            || self.candidacy.merge(view, self.seat().ordering_quorum(), &self.stable, &self.log);
        let Some(dossier) = may_open.then(merge).flatten() else { return };
        let owed = dossier.proposals().filter_map(|one| {
            Some((one.order, self.candidacy.batch(one.order, one.batch, &self.log)?.clone()))
        });
        (self.standing.owed, self.standing.is_opening) = (owed.collect(), true);
        self.calls.push(Call::Preparation(ToPreparation::OpenView(Box::new(dossier))));
    }

    pub(super) fn send_new_view(&mut self, new_view: Box<Signed<Dossier>>) {
        if self.awaits(new_view.statement.view) {
            self.out.broadcast(Message::NewView(new_view.clone()));
            self.establish(new_view);
        }
    }

    pub(super) fn hear_new_view(&mut self, from: NodeId, new_view: Box<Signed<Dossier>>) {
        let view = new_view.statement.view;
        if self.awaits(view)
            && self.repair.spend_on(from)
            && self.verifier.is_signed_by_leader(&new_view, view)
            && new_view.statement.opens_its_view(&self.verifier)
        {
            self.calls.push(Call::Preparation(ToPreparation::EnterView(new_view.clone())));
            self.establish(new_view);
        }
    }

    fn establish(&mut self, new_view: Box<Signed<Dossier>>) {
        let dossier = &new_view.statement;
        if dossier.view > self.standing.view {
            self.begin_view(dossier.view);
        }
        tracing::info!(view = dossier.view, "view established");
        let me = self.seat().me.index();
        self.wishes[me] = self.wishes[me].max(dossier.view);
        self.candidacy.forget_through(dossier.view);
        self.backlog.restart();
        self.next_vote = dossier.floor().max(self.window.stable()) + 1;
        self.standing.last_obligation =
            dossier.proposals().next_back().map_or(0, |last| last.order);
        self.standing.established = true;
        self.add_proof(dossier.checkpoint.clone());
        self.standing.new_view = Some(new_view);
        self.publish_view();
        self.second();
    }

    pub(super) fn publish_view(&mut self) {
        let Standing { view, established, cause, .. } = self.standing;
        let (epoch, leader) = (self.seat().members.epoch(), self.leader());
        self.out.output(LaneOutput::Status(OrderingStatus {
            epoch,
            view,
            leader,
            established,
            cause,
        }));
    }
}
