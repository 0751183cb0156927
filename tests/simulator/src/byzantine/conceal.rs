//! Attacks that try to hide committed batches in a view change.
//!
//! While a partition separates some correct replicas (the victims) from the others, the Byzantine
//! replica keeps committing with the others. It hides those commits from the victims, and helps
//! them into a new view with a VIEW-CHANGE that omits them.

use troika_hybster::messages::{PillarMessage, Proposal};
use troika_hybster::view_change::{
    NewView, ViewCertificate, ViewChange, ViewChangeBody, ViewChangePart,
};
use troika_wire::bundle::Batch;
use troika_wire::counters::{CounterStatement, StatementKind};
use troika_wire::{NodeId, ReplicaContext, View};

use super::ByzantineReplica;
use crate::node::{NodeEffects, Packet};
use crate::trinx_driver::TrinxDriver;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concealment {
    /// Omits its votes from the VIEW-CHANGE.
    Omit,
    /// Advances its counter to the new view first, so that the certificate shows no vote.
    SkipCounterFirst,
    /// Hides its votes by skipping one view, which gives a valid VIEW-CHANGE for the next.
    SkipView,
    /// As leader, certifies other batches without a NEW-VIEW and reports them in the next view.
    InventPrepares,
    /// As leader, sends a NEW-VIEW that proposes empty batches instead of the prepared ones.
    FalseNewView,
}

impl Concealment {
    pub const ALL: [Self; 5] = [
        Self::Omit,
        Self::SkipCounterFirst,
        Self::SkipView,
        Self::InventPrepares,
        Self::FalseNewView,
    ];
}

impl ByzantineReplica {
    fn concealment(&self) -> Option<Concealment> {
        self.behavior.conceal.filter(|_| !self.victims.is_empty())
    }

    pub(super) fn hides(&self, to: NodeId, message: &PillarMessage) -> bool {
        let view = match message {
            PillarMessage::Prepare(prepare, _) => prepare.proposal.view,
            PillarMessage::Commit(proposal, _) => proposal.view,
            PillarMessage::Decision(decision) => decision.prepare.proposal.view,
            PillarMessage::CheckpointVote(..) | PillarMessage::CheckpointProof(_) => 0,
            _ => return false,
        };
        self.concealment().is_some() && self.victims.contains(&to) && view <= self.hidden_view
    }

    /// Whether to stop the replica's own pillar from using a counter value that the attack needs.
    pub(super) fn blocks_certification(
        &self,
        context: &ReplicaContext,
        statement: &CounterStatement,
    ) -> bool {
        let view = statement.steps.first().map_or(View::MAX, |step| step.to.view);
        let is_leader_message = view > self.hidden_view
            && matches!(statement.kind, StatementKind::Prepare | StatementKind::NewView);
        let is_view_change = statement.kind == StatementKind::ViewChange;
        match self.concealment() {
            None => false,
            Some(Concealment::FalseNewView) => is_leader_message,
            Some(Concealment::InventPrepares) => {
                is_leader_message || (is_view_change && context.leader(view - 1) == context.me)
            }
            Some(_) => is_view_change,
        }
    }

    pub(super) fn forge_view_change(
        &self,
        trinx_driver: &mut TrinxDriver,
        pillar: u8,
        incoming: &PillarMessage,
        out: &mut NodeEffects,
    ) {
        let Some(concealment) = self.concealment() else { return };
        let mut forged: Vec<Option<PillarMessage>> = Vec::new();
        match incoming {
            PillarMessage::Suspicions(suspicions) => {
                let victims = suspicions.iter().filter(|one| self.victims.contains(&one.by.node));
                forged.push(
                    victims.map(|one| one.view).max().and_then(|view| trinx_driver.suspicion(view)),
                );
            }
            PillarMessage::Part(part) => match &**part {
                ViewChangePart::ViewChange(theirs)
                    if self.victims.contains(&theirs.body.author) =>
                {
                    let part = match concealment {
                        Concealment::FalseNewView => {
                            self.false_new_view(trinx_driver, pillar, theirs)
                        }
                        _ => false_view_change(concealment, trinx_driver, pillar, &theirs.body),
                    };
                    forged.push(part.map(|part| PillarMessage::Part(Box::new(part))));
                }
                ViewChangePart::NewView(NewView { prepares, .. }) => {
                    forged.extend(
                        prepares.iter().map(|prepare| trinx_driver.commit(prepare.proposal)),
                    );
                }
                _ => {}
            },
            _ => {}
        }
        for message in forged.into_iter().flatten() {
            for to in self.victims.iter().chain([&trinx_driver.context.me]) {
                out.send(
                    *to,
                    Packet::Lane(pillar, trinx_driver.context.members.epoch(), message.clone()),
                );
            }
        }
    }

    fn false_new_view(
        &self,
        trinx_driver: &mut TrinxDriver,
        pillar: u8,
        latest: &ViewChange,
    ) -> Option<ViewChangePart> {
        let (context, view) = (trinx_driver.context.clone(), latest.body.view);
        let mut view_changes = vec![latest.clone()];
        for (_, message) in self.received.iter().filter(|(receiver, _)| *receiver == pillar) {
            if let PillarMessage::Part(part) = message
                && let ViewChangePart::ViewChange(one) = &**part
                && one.body.view == view
                && view_changes.iter().all(|known| known.body.author != one.body.author)
            {
                view_changes.push(one.clone());
            }
        }
        view_changes.sort_by_key(|one| one.body.author);
        view_changes.truncate(context.quorum());
        if context.leader(view) != context.me || view_changes.len() < context.quorum() {
            return None;
        }
        let certificate = ViewCertificate { view, view_changes };
        let honest = certificate.proposals(&context, pillar, certificate.last_order());
        let emptied =
            honest.into_iter().map(|one| Proposal { batch: Batch::empty().digest(), ..one });
        trinx_driver.new_view(pillar, certificate, emptied.collect()).map(ViewChangePart::NewView)
    }
}

fn false_view_change(
    concealment: Concealment,
    trinx_driver: &mut TrinxDriver,
    pillar: u8,
    theirs: &ViewChangeBody,
) -> Option<ViewChangePart> {
    let (context, view) = (trinx_driver.context.clone(), theirs.view);
    let mut body = ViewChangeBody {
        author: context.me,
        prepares: Vec::new(),
        proofs: Vec::new(),
        ..theirs.clone()
    };
    if trinx_driver.counter(pillar).view >= view {
        return None;
    }
    match concealment {
        Concealment::SkipCounterFirst => trinx_driver.skip_counter(pillar, view, 0),
        Concealment::SkipView => {
            trinx_driver.skip_counter(pillar, view, 0);
            body.view += 1;
        }
        Concealment::InventPrepares if context.leader(view - 1) == context.me => {
            let base = theirs.checkpoint.order();
            let orders = context.orders_after(pillar, base);
            for order in orders.take_while(|order| *order <= base + context.settings.window) {
                let proposal = Proposal { view: view - 1, order, batch: Batch::empty().digest() };
                body.prepares.push(trinx_driver.prepare(proposal)?);
            }
        }
        Concealment::InventPrepares => return None,
        Concealment::Omit | Concealment::FalseNewView => {}
    }
    trinx_driver.view_change(pillar, body).map(ViewChangePart::ViewChange)
}
