//! Attempts to hide committed batches in a view change.
//!
//! While a partition keeps some correct replicas (the victims) from the others, the traitor goes
//! on committing with the others, tells the victims nothing of it, and helps them into a new view
//! with a VIEW-CHANGE that denies it.

use troika_hybster::messages::{Message, Proposal};
use troika_hybster::roles::Roles;
use troika_hybster::view_change::{NewView, Part, Testimony, ViewCertificate, ViewChange};
use troika_wire::bundle::Batch;
use troika_wire::counters::{Kind, Statement};
use troika_wire::{NodeId, ReplicaContext, View};

use super::Traitor;
use crate::forger::Forger;
use crate::node::{Packet, Reaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concealment {
    /// Leaves its votes out.
    Omit,
    /// Moves its counter to the new view first, so that the certificate shows no vote.
    BurnFirst,
    /// Sheds its votes by passing over one view, which gives a valid VIEW-CHANGE for the next.
    SkipView,
    /// As leader, certifies other batches without a NEW-VIEW and reports them in the next view.
    InventPrepares,
    /// As leader, sends a NEW-VIEW that proposes empty batches in place of the survivors.
    FalseNewView,
}

impl Concealment {
    pub const ALL: [Self; 5] =
        [Self::Omit, Self::BurnFirst, Self::SkipView, Self::InventPrepares, Self::FalseNewView];
}

impl Traitor {
    fn concealment(&self) -> Option<Concealment> {
        self.tactics.conceal.filter(|_| !self.victims.is_empty())
    }

    pub(super) fn hides(&self, to: NodeId, message: &Message) -> bool {
        let view = match message {
            Message::Prepare(prepare, _) => prepare.proposal.view,
            Message::Commit(proposal, _) => proposal.view,
            Message::Decision(decision) => decision.prepare.proposal.view,
            Message::CheckpointVote(..) | Message::CheckpointProof(_) => 0,
            _ => return false,
        };
        self.concealment().is_some() && self.victims.contains(&to) && view <= self.hidden_view
    }

    /// Whether to keep its own pillar from spending a counter value that the forgery needs.
    pub(super) fn holds_back(&self, seat: &ReplicaContext, statement: &Statement) -> bool {
        let view = statement.steps.first().map_or(View::MAX, |step| step.to.view);
        let usurps =
            view > self.hidden_view && matches!(statement.kind, Kind::Prepare | Kind::NewView);
        let testifies = statement.kind == Kind::ViewChange;
        match self.concealment() {
            None => false,
            Some(Concealment::FalseNewView) => usurps,
            Some(Concealment::InventPrepares) => {
                usurps || (testifies && seat.leader(view - 1) == seat.me)
            }
            Some(_) => testifies,
        }
    }

    pub(super) fn conspire(
        &self,
        forger: &mut Forger,
        pillar: u8,
        heard: &Message,
        out: &mut Reaction,
    ) {
        let Some(concealment) = self.concealment() else { return };
        let mut forged: Vec<Option<Message>> = Vec::new();
        match heard {
            Message::Suspicions(suspicions) => {
                let victims = suspicions.iter().filter(|one| self.victims.contains(&one.by.node));
                forged.push(
                    victims.map(|one| one.view).max().and_then(|view| forger.suspicion(view)),
                );
            }
            Message::Part(part) => match &**part {
                Part::ViewChange(theirs) if self.victims.contains(&theirs.testimony.author) => {
                    let part = match concealment {
                        Concealment::FalseNewView => self.false_new_view(forger, pillar, theirs),
                        _ => false_testimony(concealment, forger, pillar, &theirs.testimony),
                    };
                    forged.push(part.map(|part| Message::Part(Box::new(part))));
                }
                Part::NewView(NewView { prepares, .. }) => {
                    forged.extend(prepares.iter().map(|prepare| forger.commit(prepare.proposal)));
                }
                _ => {}
            },
            _ => {}
        }
        for message in forged.into_iter().flatten() {
            for to in self.victims.iter().chain([&forger.seat.me]) {
                out.send(*to, Packet::Lane(pillar, forger.seat.members.epoch(), message.clone()));
            }
        }
    }

    fn false_new_view(&self, forger: &mut Forger, pillar: u8, latest: &ViewChange) -> Option<Part> {
        let (seat, view) = (forger.seat.clone(), latest.testimony.view);
        let mut view_changes = vec![latest.clone()];
        for (_, message) in self.overheard.iter().filter(|(heard_by, _)| *heard_by == pillar) {
            if let Message::Part(part) = message
                && let Part::ViewChange(one) = &**part
                && one.testimony.view == view
                && view_changes.iter().all(|known| known.testimony.author != one.testimony.author)
            {
                view_changes.push(one.clone());
            }
        }
        view_changes.sort_by_key(|one| one.testimony.author);
        view_changes.truncate(seat.quorum());
        if seat.leader(view) != seat.me || view_changes.len() < seat.quorum() {
            return None;
        }
        let certificate = ViewCertificate { view, view_changes };
        let honest = certificate.proposals(&seat, pillar, certificate.top());
        let emptied =
            honest.into_iter().map(|one| Proposal { batch: Batch::empty().digest(), ..one });
        forger.new_view(pillar, certificate, emptied.collect()).map(Part::NewView)
    }
}

fn false_testimony(
    concealment: Concealment,
    forger: &mut Forger,
    pillar: u8,
    theirs: &Testimony,
) -> Option<Part> {
    let (seat, view) = (forger.seat.clone(), theirs.view);
    let mut testimony =
        Testimony { author: seat.me, prepares: Vec::new(), proofs: Vec::new(), ..theirs.clone() };
    if forger.counter(pillar).view >= view {
        return None;
    }
    match concealment {
        Concealment::BurnFirst => forger.burn(pillar, view, 0),
        Concealment::SkipView => {
            forger.burn(pillar, view, 0);
            testimony.view += 1;
        }
        Concealment::InventPrepares if seat.leader(view - 1) == seat.me => {
            let base = theirs.checkpoint.order();
            let orders = seat.orders_after(pillar, base);
            for order in orders.take_while(|order| *order <= base + seat.settings.window) {
                let proposal = Proposal { view: view - 1, order, batch: Batch::empty().digest() };
                testimony.prepares.push(forger.prepare(proposal)?);
            }
        }
        Concealment::InventPrepares => return None,
        Concealment::Omit | Concealment::FalseNewView => {}
    }
    forger.view_change(pillar, testimony).map(Part::ViewChange)
}
