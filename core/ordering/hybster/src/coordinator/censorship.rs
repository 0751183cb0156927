//! Detects a Troxy that keeps resending a bundle long after this replica executed it.
//!
//! A faulty leader can commit with the minimum number of correct replicas, keep the others behind,
//! and withhold its own receipts. Ordering then looks healthy here, but no Troxy gets f+1 receipts.

use std::collections::BTreeMap;

use troika_pacing::Ticks;
use troika_wire::bundle::BundleHeader;
use troika_wire::{NodeId, Settings};

/// A host can also withhold receipts from its own Troxy, so each node can trigger a suspicion only
/// this often.
const SUSPICION_INTERVAL_TICKS: u64 = 300;

#[derive(Default)]
pub struct CensorshipDetector(BTreeMap<NodeId, OriginState>);

#[derive(Default)]
struct OriginState {
    /// The sequence number of a possibly unanswered bundle, and when it was first executed.
    watched: Option<(u64, Ticks)>,
    next_suspicion_tick: u64,
}

impl CensorshipDetector {
    /// Records that a bundle from a Troxy was executed. Returns whether to suspect the leader.
    pub fn record_executed(
        &mut self,
        header: &BundleHeader,
        now: Ticks,
        timeout_ticks: u64,
        settings: &Settings,
    ) -> bool {
        let origin = self.0.entry(header.id.origin).or_default();
        origin.watched.take_if(|(sequence, _)| *sequence < header.sequence_min);
        let (sequence, first) = *origin.watched.get_or_insert((header.id.sequence, now));
        let is_overdue = sequence == header.id.sequence
            && now.leader_delay_since(first, settings) > timeout_ticks;
        let should_suspect = is_overdue && now.all >= origin.next_suspicion_tick;
        if should_suspect {
            origin.next_suspicion_tick = now.all + SUSPICION_INTERVAL_TICKS;
        }
        should_suspect
    }

    /// Called on entering a view, so that earlier delays do not count against the new leader.
    pub fn reset(&mut self) {
        self.0.values_mut().for_each(|origin| origin.watched = None);
    }
}
