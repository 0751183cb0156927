//! Puts the pillars' parts of a message back together.

use std::collections::BTreeMap;

use troika_wire::NodeId;

use crate::internal::Held;
use crate::view_change::Part;

/// One part for each pillar, in the pillars' order.
pub type Whole<T> = Vec<Held<T>>;

/// For each sender and kind, the latest part of each pillar.
#[derive(Default)]
pub struct Assembly(BTreeMap<(NodeId, u8), BTreeMap<u8, Held<Part>>>);

impl Assembly {
    pub fn add(
        &mut self,
        from: NodeId,
        pillar: u8,
        pillars: u8,
        held: Held<Part>,
    ) -> Option<Whole<Part>> {
        let headings = held.part.headings();
        let parts = self.0.entry((from, held.part.kind())).or_default();
        parts.insert(pillar, held);
        let whole = parts.len() == usize::from(pillars)
            && parts.values().all(|held| held.part.headings() == headings);
        whole.then(|| std::mem::take(parts).into_values().collect())
    }

    pub fn retained(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }
}
