//! The replicated state of each node: its Troxy's window, its clock, and its admissions.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use troika_wire::bundle::{AdmissionRequest, BundleHeader, UnixMs};
use troika_wire::limits::BUNDLE_WINDOW;
use troika_wire::{Epoch, Incarnation, Membership, NodeId};

/// Keeps a faulty node from using up the epoch numbers. A node whose `epoch_min` is further ahead
/// must apply again.
pub const EPOCH_JUMP_MAX: Epoch = 1 << 16;
/// An epoch change briefly stalls the cluster, so a node that keeps restarting must back off.
const ADMISSIONS_WITHOUT_BACKOFF: u32 = 3;
const FIRST_BACKOFF_MS: UnixMs = 250;
const BACKOFF_DOUBLINGS_MAX: u32 = 4;
const BACKOFF_RESET_MS: UnixMs = 60_000;

#[derive(Default, Serialize, Deserialize)]
pub struct NodeTable {
    by_id: BTreeMap<NodeId, NodeState>,
    time: UnixMs,
}

#[derive(Default, Serialize, Deserialize)]
struct NodeState {
    /// The incarnation that the sequence numbers belong to.
    incarnation: Option<Incarnation>,
    /// The latest epoch that a bundle in the window was made in.
    epoch: Epoch,
    /// Bundles up to this epoch may have run in a window that has been dropped. A faulty host can
    /// get an old incarnation admitted again, so they are rejected.
    forgotten_through: Epoch,
    sequence_min: u64,
    /// No reply is saved at or above this sequence number.
    sequence_end: u64,
    next_reading: u64,
    clock: UnixMs,
    /// The epoch that the reading was taken in.
    clock_epoch: Epoch,
    admitted_at: UnixMs,
    admissions_in_a_row: u32,
}

impl NodeTable {
    /// The agreed time: the (f+1)-th highest of the latest readings, so some correct clock has
    /// reached it. It never decreases.
    pub fn time(&self) -> UnixMs {
        self.time
    }

    pub fn fresh_readings(&self, members: &Membership) -> usize {
        self.by_id.values().filter(|node| node.clock_epoch == members.epoch()).count()
    }

    /// Takes a member's bundle. Returns the sequence numbers to drop, and the new `sequence_min`.
    pub fn slide_window(&mut self, header: &BundleHeader) -> Option<(Range<u64>, u64)> {
        let BundleHeader { id, epoch, sequence_min, .. } = *header;
        let node = self.by_id.entry(id.origin).or_default();
        let is_new = node.incarnation != Some(id.incarnation);
        if epoch <= if is_new { node.epoch } else { node.forgotten_through } {
            return None;
        }
        let mut forgotten = node.sequence_min..sequence_min.min(node.sequence_end);
        if is_new {
            (node.incarnation, node.forgotten_through) = (Some(id.incarnation), node.epoch);
            forgotten = node.sequence_min..node.sequence_end;
            (node.sequence_min, node.sequence_end, node.next_reading) = (0, 0, 0);
        }
        node.epoch = node.epoch.max(epoch);
        node.sequence_min = node.sequence_min.max(sequence_min);
        node.sequence_end =
            node.sequence_end.max(id.sequence.min(node.sequence_min + BUNDLE_WINDOW) + 1);
        Some((forgotten, node.sequence_min))
    }

    /// Returns whether the reading is new.
    pub fn record_clock(&mut self, quorum: usize, header: &BundleHeader, reading: UnixMs) -> bool {
        let BundleHeader { id, epoch, .. } = *header;
        let node = self.by_id.entry(id.origin).or_default();
        let is_new = id.sequence >= node.next_reading;
        if is_new {
            (node.next_reading, node.clock, node.clock_epoch) = (id.sequence + 1, reading, epoch);
            self.advance_time(quorum);
        }
        is_new
    }

    /// Returns the next epoch if the node is admitted.
    pub fn admit(
        &mut self,
        members: &Membership,
        quorum: usize,
        id: NodeId,
        application: AdmissionRequest,
        clock: UnixMs,
    ) -> Option<Epoch> {
        let epoch =
            application.epoch_min.clamp(members.epoch() + 1, members.epoch() + EPOCH_JUMP_MAX);
        if !members.includes(id, application.replaces) {
            return None;
        }
        self.by_id.entry(id).or_default().clock = clock;
        self.advance_time(quorum);

        let node = self.by_id.entry(id).or_default();
        let since = self.time - node.admitted_at;
        if since >= BACKOFF_RESET_MS {
            node.admissions_in_a_row = 0;
        }
        let excess = node.admissions_in_a_row.checked_sub(ADMISSIONS_WITHOUT_BACKOFF);
        if excess.is_some_and(|it| since < FIRST_BACKOFF_MS << it.min(BACKOFF_DOUBLINGS_MAX)) {
            return None;
        }
        node.admitted_at = self.time;
        node.admissions_in_a_row = node.admissions_in_a_row.saturating_add(1);
        Some(epoch)
    }

    /// Returns the sequence numbers that may have a saved reply.
    pub fn clear(&mut self) -> impl Iterator<Item = (NodeId, u64)> + use<> {
        std::mem::take(&mut self.by_id).into_iter().flat_map(|(id, node)| {
            (node.sequence_min..node.sequence_end)
                .take(BUNDLE_WINDOW as usize)
                .map(move |saved| (id, saved))
        })
    }

    fn advance_time(&mut self, quorum: usize) {
        let mut clocks: Vec<UnixMs> = self.by_id.values().map(|node| node.clock).collect();
        clocks.sort_unstable_by(|a, b| b.cmp(a));
        self.time = self.time.max(clocks.get(quorum - 1).copied().unwrap_or(0));
    }
}
