//! Notices a Troxy that goes on resending a bundle long after this replica executed it.
//!
//! A faulty leader can commit with just enough correct replicas, outrun the repair of the others,
//! and withhold its own receipts. Ordering then looks healthy here while no vote can be won.

use std::collections::BTreeMap;

use troika_pacing::Ticks;
use troika_wire::bundle::BundleHeader;
use troika_wire::{NodeId, Settings};

/// A host can also keep receipts from its own Troxy, so each node is heeded only this often.
const HEEDED_EVERY_TICKS: u64 = 300;

#[derive(Default)]
pub struct Grievances(BTreeMap<NodeId, Origin>);

#[derive(Default)]
struct Origin {
    /// One of its bundles that may be unanswered, and when it was first executed.
    watched: Option<(u64, Ticks)>,
    heeded_from_tick: u64,
}

impl Grievances {
    /// Notes that a bundle from a Troxy was executed. Returns whether to blame the leader.
    pub fn executed(
        &mut self,
        header: &BundleHeader,
        now: Ticks,
        timeout_ticks: u64,
        settings: &Settings,
    ) -> bool {
        let origin = self.0.entry(header.id.origin).or_default();
        origin.watched.take_if(|(sequence, _)| *sequence < header.lowest);
        let (sequence, first) = *origin.watched.get_or_insert((header.id.sequence, now));
        let is_overdue =
            sequence == header.id.sequence && now.unexcused_since(first, settings) > timeout_ticks;
        let blames = is_overdue && now.all >= origin.heeded_from_tick;
        if blames {
            origin.heeded_from_tick = now.all + HEEDED_EVERY_TICKS;
        }
        blames
    }

    /// What was unanswered under one leader is not held against the next.
    pub fn forgive(&mut self) {
        self.0.values_mut().for_each(|origin| origin.watched = None);
    }
}
