//! An attack that tries to commit two batches at one order number. It signs with stolen keys, and
//! calls the correct compartments behind compromised brokers in any order.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use troika_splitbft::{
    Commit, CompartmentRequest, CompartmentSignature, Prepare, Proposal, QuorumProof, Signed,
    SignedVote, ToConfirmation, ToPreparation, ViewChange, ViewChangeSet,
};
use troika_wire::bundle::Batch;
use troika_wire::codec::encode;
use troika_wire::ordering::FromOrdering;
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use super::Attacker;
use super::captured::CapturedMessages;
use crate::compartments::SplitBftCompartments;
use crate::node::{LocalMessage, StagePort};
use crate::{Rng, World};

const VIEWS: usize = 3;

struct EquivocationAttack<'a> {
    attacker: &'a Attacker,
    compromised: Vec<&'a mut SplitBftCompartments>,
    context: ReplicaContext,
    captured: CapturedMessages,
    order: OrderNumber,
    /// The attacker's proposals, with the COMMITs collected for each.
    attempts: Vec<(Proposal, Batch, Vec<CompartmentSignature>)>,
    rng: &'a mut Rng,
}

impl World {
    /// Runs the attack. The compromised nodes' real brokers may be unusable afterwards.
    pub fn equivocate(&mut self) {
        let Self { hosts, attacker, rng, .. } = self;
        let (targets, mut compromised): (Vec<_>, Vec<_>) = (hosts.iter_mut().enumerate())
            .filter(|(_, host)| attacker.brokers.contains(&host.node))
            .filter_map(|(id, host)| Some((id, host.running.as_mut()?.compartments.as_mut()?)))
            .unzip();
        let Some(context) = compromised.choose(rng).map(|one| one.signers[0].context().clone())
        else {
            return;
        };
        compromised.retain(|one| one.signers[0].context().members == context.members);

        let (epoch, base) = (context.members.epoch(), context.members.base().order);
        let captured = attacker.captured.remove(&epoch).unwrap_or_default();
        let next = captured.order.max(base) + 1;
        let order = match &captured.stable {
            Some(stable) if attacker.broker_faults.withholds_checkpoints => stable.statement.order,
            _ if rng.random_bool(0.7) => next,
            _ => rng.random_range(base + 1..=next),
        };
        tracing::info!(epoch, order, view = captured.view, "equivocation attack");
        let quorum = context.ordering_quorum();
        let mut equivocate = EquivocationAttack {
            attacker,
            compromised,
            context,
            captured,
            order,
            attempts: Vec::new(),
            rng,
        };
        equivocate.run_attack();

        let EquivocationAttack { captured, attempts, .. } = equivocate;
        attacker.captured.insert(epoch, captured);
        for (proposal, batch, mut by) in attempts {
            self.attacker.attack_commits += usize::from(by.len() >= quorum);
            by.sort_by_key(|one| one.node);
            // Also submit incomplete quorums, both unchanged and padded with a repeated signature.
            let padded = by.iter().copied().cycle().take(quorum).collect();
            for by in [padded].into_iter().chain((by.len() < quorum).then_some(by)) {
                let proof = encode(&QuorumProof { statement: Commit(proposal), by });
                let claim = FromOrdering::Committed(order, batch.clone(), proof.into());
                for host in &targets {
                    self.post(*host, StagePort::Lane(0), LocalMessage::Gate(epoch, claim.clone()));
                }
            }
        }
    }
}

impl EquivocationAttack<'_> {
    fn run_attack(&mut self) {
        for _ in 0..VIEWS {
            (0..2).for_each(|_| self.prepare());
            self.commit(0.5);
            let view = self.captured.view.max(self.captured.view_requested) + 1;
            let view_changes = self.collect_view_changes(view);
            self.commit(0.5);
            for is_invalid in [true, false] {
                self.send_new_view(self.view_change_set(view, &view_changes), is_invalid);
            }
            (self.captured.view, self.captured.view_requested) = (view, view);
        }
        self.prepare();
        self.commit(1.0);
    }

    fn prepare(&mut self) {
        let bundles = (0..2).filter_map(|_| self.captured.bundles.choose(self.rng).cloned());
        let batch = Batch::new(bundles.collect());
        let proposal =
            Proposal { view: self.captured.view, order: self.order, batch: batch.digest() };
        self.attempts.push((proposal, batch, Vec::new()));
        let leader = self.context.members.leader(proposal.view);
        let Some(leading) = self.compromised.iter_mut().find(|one| node_of(one) == leader) else {
            return;
        };
        let prepare = |own: &mut SplitBftCompartments, call| {
            self.attacker.forge(own, Prepare(proposal)).or_else(|| {
                let (_, SignedVote::Prepare(vote)) =
                    own.handle(CompartmentRequest::Preparation(call))?
                else {
                    return None;
                };
                Some(vote)
            })
        };
        let Some(pre_prepare) = prepare(leading, ToPreparation::Propose(proposal)) else { return };

        // Ask only a quorum, so that the other compartments can still prepare another batch.
        let (mut by, quorum) = (vec![pre_prepare.by], self.context.ordering_quorum());
        let mut others: Vec<_> =
            self.compromised.iter_mut().filter(|one| node_of(one) != leader).collect();
        others.shuffle(self.rng);
        let follower_prepare = |own: &mut &mut SplitBftCompartments| {
            prepare(own, ToPreparation::PrePrepare(Box::new(pre_prepare.clone())))
        };
        by.extend(
            others.into_iter().filter_map(follower_prepare).map(|vote| vote.by).take(quorum - 1),
        );
        if by.len() == quorum {
            by.sort_by_key(|one| one.node);
            self.captured.add_proof(&QuorumProof { statement: Prepare(proposal), by });
        }
    }

    fn commit(&mut self, probability: f64) {
        let proofs = self.captured.prepared.get(&self.order).cloned().unwrap_or_default();
        for (proposal, _, by) in &mut self.attempts {
            let proof = proofs.iter().find(|proof| proof.statement.0 == *proposal);
            let by_none = QuorumProof { statement: Prepare(*proposal), by: Vec::new() };
            let call = CompartmentRequest::Confirmation(ToConfirmation::Commit(
                proof.cloned().unwrap_or(by_none),
            ));
            let is_attempted = self.rng.random_bool(probability);
            self.compromised.shuffle(self.rng);
            for own in self.compromised.iter_mut().filter(|_| is_attempted) {
                if by.len() == self.context.ordering_quorum()
                    || by.iter().any(|one| one.node == node_of(own))
                {
                    continue;
                }
                let vote = self.attacker.forge(own, Commit(*proposal)).or_else(|| {
                    let (_, SignedVote::Commit(vote)) = own.handle(call.clone())? else {
                        return None;
                    };
                    Some(vote)
                });
                by.extend(vote.map(|vote| vote.by));
            }
        }
    }

    /// Returns the quorum of VIEW-CHANGEs that reveals the least about the attacked order number.
    fn collect_view_changes(&mut self, view: View) -> Vec<Signed<ViewChange>> {
        let leave = |own: &mut &mut SplitBftCompartments| {
            let empty_view_change = ViewChange { view, checkpoint: 0, committed: Vec::new() };
            self.attacker.forge(own, empty_view_change).or_else(|| {
                let call = CompartmentRequest::Confirmation(ToConfirmation::StartViewChange(view));
                let (_, SignedVote::ViewChange(view_change)) = own.handle(call)? else {
                    return None;
                };
                Some(view_change)
            })
        };
        let mut all: Vec<_> = self.compromised.iter_mut().filter_map(leave).collect();
        all.sort_by_key(|one| {
            one.statement.committed.iter().copied().find(|(order, _)| *order == self.order)
        });
        all.truncate(self.context.ordering_quorum());
        all.sort_by_key(|one| one.by.node);
        all
    }

    fn view_change_set(&self, view: View, view_changes: &[Signed<ViewChange>]) -> ViewChangeSet {
        let base = QuorumProof { statement: self.context.members.base(), by: Vec::new() };
        let checkpoint = self.captured.stable.clone().unwrap_or(base);
        let checkpoint_order = checkpoint.statement.order;
        let window = self
            .captured
            .prepared
            .range(checkpoint_order + 1..=checkpoint_order + self.context.settings.window);
        let prepared = window.filter_map(|(_, proofs)| proofs.last().cloned()).collect();
        ViewChangeSet { view, view_changes: view_changes.to_vec(), checkpoint, prepared }
    }

    fn send_new_view(&mut self, mut view_change_set: ViewChangeSet, is_invalid: bool) {
        if is_invalid {
            self.omit_proof(&mut view_change_set);
        }
        let leader = self.context.members.leader(view_change_set.view);
        let Some(leading) = self.compromised.iter_mut().find(|one| node_of(one) == leader) else {
            return;
        };
        let new_view =
            self.attacker.forge(leading, view_change_set.clone()).map(Box::new).or_else(|| {
                let call = CompartmentRequest::Preparation(ToPreparation::CreateNewView(Box::new(
                    view_change_set,
                )));
                let (_, SignedVote::NewView(new_view)) = leading.handle(call)? else { return None };
                Some(new_view)
            });
        let Some(new_view) = new_view else { return };
        for own in &mut self.compromised {
            own.handle(CompartmentRequest::Preparation(ToPreparation::EnterView(new_view.clone())));
        }
    }

    /// Removes the proof that would constrain the new view at the attacked order number.
    fn omit_proof(&mut self, view_change_set: &mut ViewChangeSet) {
        view_change_set.prepared.retain(|proof| proof.statement.0.order != self.order);
        match self.rng.random_range(0..4) {
            0 => {
                view_change_set.checkpoint =
                    QuorumProof { statement: self.context.members.base(), by: Vec::new() };
                view_change_set.prepared.clear();
            }
            1 => view_change_set.view_changes.retain(|one| one.statement.committed.is_empty()),
            _ => {}
        }
    }
}

fn node_of(compartments: &SplitBftCompartments) -> NodeId {
    compartments.signers[0].context().me
}
