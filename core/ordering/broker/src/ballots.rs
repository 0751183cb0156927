//! One vote from each node. A link says whose it is, so only those that make a quorum are verified.

use std::collections::{BTreeMap, BTreeSet};

use troika_splitbft::{Proven, Signed, Statement, Verifier};
use troika_wire::NodeId;

pub struct Ballots<T>(BTreeMap<NodeId, Ballot<T>>);

struct Ballot<T> {
    vote: Signed<T>,
    is_vouched_for: bool,
}

impl<T> Default for Ballots<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Statement + Copy + PartialEq> Ballots<T> {
    pub fn cast(&mut self, vote: Signed<T>, outdates: impl FnOnce(&T) -> bool) {
        if self.of(vote.by.node).is_none_or(|earlier| outdates(&earlier.statement)) {
            self.0.insert(vote.by.node, Ballot { vote, is_vouched_for: false });
        }
    }

    /// For a vote that a compartment of this node has made or verified. Whoever gets the proof
    /// verifies it again, so a lie only stalls this node until [`Self::doubt_all`].
    pub fn cast_vouched(&mut self, vote: Signed<T>) {
        self.0.insert(vote.by.node, Ballot { vote, is_vouched_for: true });
    }

    pub fn doubt_all(&mut self) {
        self.0.values_mut().for_each(|ballot| ballot.is_vouched_for = false);
    }

    pub fn of(&self, node: NodeId) -> Option<&Signed<T>> {
        self.0.get(&node).map(|ballot| &ballot.vote)
    }

    /// Drops the forgeries that it comes across, and names their senders.
    pub fn proof(
        &mut self,
        statement: T,
        verifier: &Verifier,
        forgers: &mut BTreeSet<NodeId>,
    ) -> Option<Proven<T>> {
        let quorum = verifier.seat.ordering_quorum();
        if self.0.values().filter(|one| one.vote.statement == statement).count() < quorum {
            return None;
        }
        let mut by = Vec::with_capacity(quorum);
        self.0.retain(|_, Ballot { vote, is_vouched_for }| {
            if vote.statement != statement || by.len() == quorum {
                return true;
            }
            let holds = *is_vouched_for || verifier.is_signed(vote);
            by.extend(holds.then_some(vote.by));
            forgers.extend((!holds).then_some(vote.by.node));
            holds
        });
        (by.len() == quorum).then_some(Proven { statement, by })
    }
}
