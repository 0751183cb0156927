//! Reassembles a view-change message from its per-pillar parts.

use std::collections::BTreeMap;

use troika_wire::NodeId;

use crate::internal::WithPayloads;
use crate::view_change::ViewChangePart;

/// One part per pillar, ordered by pillar index.
pub type AllParts<T> = Vec<WithPayloads<T>>;

/// For each sender and kind, the latest part of each pillar.
#[derive(Default)]
pub struct PartAssembler(BTreeMap<(NodeId, u8), BTreeMap<u8, WithPayloads<ViewChangePart>>>);

impl PartAssembler {
    pub fn add(
        &mut self,
        from: NodeId,
        pillar: u8,
        pillars: u8,
        held: WithPayloads<ViewChangePart>,
    ) -> Option<AllParts<ViewChangePart>> {
        let headers = held.part.headers();
        let parts = self.0.entry((from, held.part.kind())).or_default();
        parts.insert(pillar, held);
        let all_parts = parts.len() == usize::from(pillars)
            && parts.values().all(|held| held.part.headers() == headers);
        all_parts.then(|| std::mem::take(parts).into_values().collect())
    }

    pub fn retained(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }
}
