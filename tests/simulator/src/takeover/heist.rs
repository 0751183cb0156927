//! The attacker tries for two batches under one order number. It signs with the keys that it has,
//! and calls the honest compartments behind its brokers in whatever order suits it.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use troika_splitbft::{
    Call, Commit, Dossier, Endorsement, Prepare, Proposal, Proven, Signed, ToConfirmation,
    ToPreparation, ViewChange, Vote,
};
use troika_wire::bundle::Batch;
use troika_wire::codec::encode;
use troika_wire::ordering::FromOrdering;
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use super::Takeover;
use super::loot::Loot;
use crate::compartments::Compartments;
use crate::node::{Local, Port};
use crate::{Rng, World};

const VIEWS: usize = 3;

struct Heist<'a> {
    takeover: &'a Takeover,
    inside: Vec<&'a mut Compartments>,
    seat: ReplicaContext,
    loot: Loot,
    order: OrderNumber,
    /// Its own, with the commits that each has got.
    attempts: Vec<(Proposal, Batch, Vec<Endorsement>)>,
    rng: &'a mut Rng,
}

impl World {
    /// The honest brokers of those nodes may be of no use afterwards.
    pub fn heist(&mut self) {
        let Self { hosts, takeover, rng, .. } = self;
        let (targets, mut inside): (Vec<_>, Vec<_>) = (hosts.iter_mut().enumerate())
            .filter(|(_, host)| takeover.brokers.contains(&host.node))
            .filter_map(|(id, host)| Some((id, host.running.as_mut()?.compartments.as_mut()?)))
            .unzip();
        let Some(seat) = inside.choose(rng).map(|one| one.copies[0].seat().clone()) else { return };
        inside.retain(|one| one.copies[0].seat().members == seat.members);

        let (epoch, base) = (seat.members.epoch(), seat.members.base().order);
        let loot = takeover.loot.remove(&epoch).unwrap_or_default();
        let next = loot.order.max(base) + 1;
        let order = match &loot.stable {
            Some(stable) if takeover.mischief.hoards_checkpoints => stable.statement.order,
            _ if rng.random_bool(0.7) => next,
            _ => rng.random_range(base + 1..=next),
        };
        tracing::info!(epoch, order, view = loot.view, "heist");
        let quorum = seat.ordering_quorum();
        let mut heist = Heist { takeover, inside, seat, loot, order, attempts: Vec::new(), rng };
        heist.carry_out();

        let Heist { loot, attempts, .. } = heist;
        takeover.loot.insert(epoch, loot);
        for (proposal, batch, mut by) in attempts {
            self.takeover.commits_extorted += usize::from(by.len() >= quorum);
            by.sort_by_key(|one| one.node);
            // What falls short is offered too, as it is and with a signature repeated.
            let padded = by.iter().copied().cycle().take(quorum).collect();
            for by in [padded].into_iter().chain((by.len() < quorum).then_some(by)) {
                let proof = encode(&Proven { statement: Commit(proposal), by });
                let claim = FromOrdering::Committed(order, batch.clone(), proof.into());
                for host in &targets {
                    self.post(*host, Port::Lane(0), Local::Gate(epoch, claim.clone()));
                }
            }
        }
    }
}

impl Heist<'_> {
    fn carry_out(&mut self) {
        for _ in 0..VIEWS {
            (0..2).for_each(|_| self.prepare());
            self.commit(0.5);
            let view = self.loot.view.max(self.loot.view_asked) + 1;
            let view_changes = self.leave_for(view);
            self.commit(0.5);
            for is_crooked in [true, false] {
                self.open(self.dossier(view, &view_changes), is_crooked);
            }
            (self.loot.view, self.loot.view_asked) = (view, view);
        }
        self.prepare();
        self.commit(1.0);
    }

    fn prepare(&mut self) {
        let bundles = (0..2).filter_map(|_| self.loot.bundles.choose(self.rng).cloned());
        let batch = Batch::new(bundles.collect());
        let proposal = Proposal { view: self.loot.view, order: self.order, batch: batch.digest() };
        self.attempts.push((proposal, batch, Vec::new()));
        let leader = self.seat.members.leader(proposal.view);
        let Some(leading) = self.inside.iter_mut().find(|one| node_of(one) == leader) else {
            return;
        };
        let prepare = |own: &mut Compartments, call| {
            self.takeover.forge(own, Prepare(proposal)).or_else(|| {
                let (_, Vote::Prepare(vote)) = own.answer(Call::Preparation(call))? else {
                    return None;
                };
                Some(vote)
            })
        };
        let Some(first) = prepare(leading, ToPreparation::Propose(proposal)) else { return };

        // It asks no more than it must, so that the rest are free for another batch.
        let (mut by, quorum) = (vec![first.by], self.seat.ordering_quorum());
        let mut others: Vec<_> =
            self.inside.iter_mut().filter(|one| node_of(one) != leader).collect();
        others.shuffle(self.rng);
        let second = |own: &mut &mut Compartments| {
            prepare(own, ToPreparation::Second(Box::new(first.clone())))
        };
        by.extend(others.into_iter().filter_map(second).map(|vote| vote.by).take(quorum - 1));
        if by.len() == quorum {
            by.sort_by_key(|one| one.node);
            self.loot.add_proof(&Proven { statement: Prepare(proposal), by });
        }
    }

    fn commit(&mut self, eagerness: f64) {
        let proofs = self.loot.prepared.get(&self.order).cloned().unwrap_or_default();
        for (proposal, _, by) in &mut self.attempts {
            let proof = proofs.iter().find(|proof| proof.statement.0 == *proposal);
            let by_none = Proven { statement: Prepare(*proposal), by: Vec::new() };
            let call =
                Call::Confirmation(ToConfirmation::Commit(proof.cloned().unwrap_or(by_none)));
            let is_pressed = self.rng.random_bool(eagerness);
            self.inside.shuffle(self.rng);
            for own in self.inside.iter_mut().filter(|_| is_pressed) {
                if by.len() == self.seat.ordering_quorum()
                    || by.iter().any(|one| one.node == node_of(own))
                {
                    continue;
                }
                let vote = self.takeover.forge(own, Commit(*proposal)).or_else(|| {
                    let (_, Vote::Commit(vote)) = own.answer(call.clone())? else { return None };
                    Some(vote)
                });
                by.extend(vote.map(|vote| vote.by));
            }
        }
    }

    /// A quorum, of those that admit the least.
    fn leave_for(&mut self, view: View) -> Vec<Signed<ViewChange>> {
        let leave = |own: &mut &mut Compartments| {
            let denial = ViewChange { view, checkpoint: 0, committed: Vec::new() };
            self.takeover.forge(own, denial).or_else(|| {
                let call = Call::Confirmation(ToConfirmation::LeaveFor(view));
                let (_, Vote::ViewChange(said)) = own.answer(call)? else { return None };
                Some(said)
            })
        };
        let mut all: Vec<_> = self.inside.iter_mut().filter_map(leave).collect();
        all.sort_by_key(|one| {
            one.statement.committed.iter().copied().find(|(order, _)| *order == self.order)
        });
        all.truncate(self.seat.ordering_quorum());
        all.sort_by_key(|one| one.by.node);
        all
    }

    fn dossier(&self, view: View, view_changes: &[Signed<ViewChange>]) -> Dossier {
        let base = Proven { statement: self.seat.members.base(), by: Vec::new() };
        let checkpoint = self.loot.stable.clone().unwrap_or(base);
        let floor = checkpoint.statement.order;
        let window = self.loot.prepared.range(floor + 1..=floor + self.seat.settings.window);
        let prepared = window.filter_map(|(_, proofs)| proofs.last().cloned()).collect();
        Dossier { view, view_changes: view_changes.to_vec(), checkpoint, prepared }
    }

    fn open(&mut self, mut dossier: Dossier, is_crooked: bool) {
        if is_crooked {
            self.bend(&mut dossier);
        }
        let leader = self.seat.members.leader(dossier.view);
        let Some(leading) = self.inside.iter_mut().find(|one| node_of(one) == leader) else {
            return;
        };
        let new_view = self.takeover.forge(leading, dossier.clone()).map(Box::new).or_else(|| {
            let call = Call::Preparation(ToPreparation::OpenView(Box::new(dossier)));
            let (_, Vote::NewView(new_view)) = leading.answer(call)? else { return None };
            Some(new_view)
        });
        let Some(new_view) = new_view else { return };
        for own in &mut self.inside {
            own.answer(Call::Preparation(ToPreparation::EnterView(new_view.clone())));
        }
    }

    /// Leaves out what would bind the new view at this order number.
    fn bend(&mut self, dossier: &mut Dossier) {
        dossier.prepared.retain(|proof| proof.statement.0.order != self.order);
        match self.rng.random_range(0..4) {
            0 => {
                dossier.checkpoint = Proven { statement: self.seat.members.base(), by: Vec::new() };
                dossier.prepared.clear();
            }
            1 => dossier.view_changes.retain(|one| one.statement.committed.is_empty()),
            _ => {}
        }
    }
}

fn node_of(compartments: &Compartments) -> NodeId {
    compartments.copies[0].seat().me
}
