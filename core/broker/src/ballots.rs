//! One vote from each node. A link says whose it is, so only those that make a quorum are verified.

use std::collections::{BTreeMap, BTreeSet};

use troika_splitbft::{Proven, Signed, Statement, Verifier};
use troika_wire::NodeId;

pub struct Ballots<T>(BTreeMap<NodeId, Signed<T>>);

impl<T> Default for Ballots<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Statement + Copy + PartialEq> Ballots<T> {
    pub fn cast(&mut self, vote: Signed<T>, outdates: impl FnOnce(&T) -> bool) {
        if self.of(vote.by.node).is_none_or(|earlier| outdates(&earlier.statement)) {
            self.0.insert(vote.by.node, vote);
        }
    }

    pub fn of(&self, node: NodeId) -> Option<&Signed<T>> {
        self.0.get(&node)
    }

    /// Drops the forgeries that it comes across, and names their senders.
    pub fn proof(
        &mut self,
        statement: T,
        verifier: &Verifier,
        forgers: &mut BTreeSet<NodeId>,
    ) -> Option<Proven<T>> {
        let quorum = verifier.seat.ordering_quorum();
        if self.0.values().filter(|vote| vote.statement == statement).count() < quorum {
            return None;
        }
        let mut by = Vec::with_capacity(quorum);
        self.0.retain(|_, vote| {
            if vote.statement != statement || by.len() == quorum {
                return true;
            }
            let holds = verifier.is_signed(vote);
            by.extend(holds.then_some(vote.by));
            forgers.extend((!holds).then_some(vote.by.node));
            holds
        });
        (by.len() == quorum).then_some(Proven { statement, by })
    }
}
