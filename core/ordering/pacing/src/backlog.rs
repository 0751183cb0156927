//! Bundles that this replica has received but not yet seen executed. The leader proposes them. A
//! follower forwards them to the leader, and uses their age to detect censorship.

use std::collections::BTreeMap;

use troika_wire::bundle::{Bundle, TaggedHeader};
use troika_wire::limits::{BATCH_BYTES_MAX, BUNDLE_WINDOW, TROXY_BYTES_IN_FLIGHT_MAX};
use troika_wire::{NodeId, OrderNumber, Settings};

use crate::Ticks;

/// Each source has its own quota, so it cannot starve another. Troxy resends dropped bundles.
const SOURCE_BUNDLES_MAX: u64 = 2 * BUNDLE_WINDOW;
const SOURCE_BYTES_MAX: usize = 2 * TROXY_BYTES_IN_FLIGHT_MAX;
const FORWARD_EVERY_TICKS: u64 = 4;
/// The first tick may come at once, and a bundle that the leader has just executed would be ordered
/// again.
const FIRST_FORWARD_TICK: u64 = 2;
const FORWARD_BYTES_PER_TICK: usize = 2 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BundleSource {
    /// The bundle was authenticated by this node's trusted part.
    Troxy(NodeId),
    Follower(NodeId),
}

#[derive(Default)]
pub struct Backlog {
    by_arrival: BTreeMap<u64, PendingBundle>,
    arrivals: BTreeMap<TaggedHeader, u64>,
    usage: BTreeMap<BundleSource, (u64, usize)>,
    next_arrival: u64,
    /// Bundles with a lower arrival number have been proposed in this view.
    next_to_propose: u64,
    ticks: Ticks,
}

struct PendingBundle {
    bundle: Bundle,
    source: BundleSource,
    since: Ticks,
}

impl Backlog {
    pub fn add(&mut self, source: BundleSource, bundle: Bundle) {
        let (bundles, bytes) = self.usage.entry(source).or_default();
        let over_quota = *bundles == SOURCE_BUNDLES_MAX || *bytes > SOURCE_BYTES_MAX;
        let too_large = bundle.size_bytes() > BATCH_BYTES_MAX;
        if over_quota || too_large || self.arrivals.contains_key(bundle.tagged()) {
            return;
        }
        *bundles += 1;
        *bytes += bundle.size_bytes();
        self.arrivals.insert(*bundle.tagged(), self.next_arrival);
        self.by_arrival
            .insert(self.next_arrival, PendingBundle { bundle, source, since: self.ticks });
        self.next_arrival += 1;
    }

    /// Removes a bundle, and returns its source if it was present.
    pub fn remove(&mut self, tagged: &TaggedHeader) -> Option<BundleSource> {
        let waiting = self.by_arrival.remove(&self.arrivals.remove(tagged)?)?;
        let (bundles, bytes) = self.usage.get_mut(&waiting.source)?;
        *bundles -= 1;
        *bytes -= waiting.bundle.size_bytes();
        Some(waiting.source)
    }

    /// Takes the oldest bundles that are not yet proposed.
    pub fn next_batch(&mut self, bundles_max: usize, only_if_full: bool) -> Option<Vec<Bundle>> {
        let unproposed = || self.by_arrival.range(self.next_to_propose..);
        let mut bytes = 0;
        let fitting = unproposed().take(bundles_max).take_while(|(_, waiting)| {
            bytes += waiting.bundle.size_bytes();
            bytes <= BATCH_BYTES_MAX
        });
        let (count, last) = fitting.fold((0, 0), |(count, _), (arrival, _)| (count + 1, *arrival));
        let full = count == bundles_max || bytes > BATCH_BYTES_MAX;
        if count == 0 || (only_if_full && !full) {
            return None;
        }
        let batch = unproposed().take(count).map(|(_, waiting)| waiting.bundle.clone()).collect();
        self.next_to_propose = last + 1;
        Some(batch)
    }

    /// Restarts the timers for a new leader and removes forwarded bundles, which followers will
    /// resend.
    pub fn reset_for_new_view(&mut self) {
        let forwarded =
            self.by_arrival.values().filter(|w| matches!(w.source, BundleSource::Follower(_)));
        let forwarded: Vec<TaggedHeader> =
            forwarded.map(|waiting| *waiting.bundle.tagged()).collect();
        for tagged in &forwarded {
            self.remove(tagged);
        }
        for waiting in self.by_arrival.values_mut() {
            waiting.since = self.ticks;
        }
        self.propose_all_again();
    }

    pub fn propose_all_again(&mut self) {
        self.next_to_propose = 0;
    }

    pub fn ticks(&self) -> Ticks {
        self.ticks
    }

    pub fn tick(&mut self, executed: OrderNumber, is_executing: bool) {
        self.ticks.advance(executed, is_executing);
    }

    /// Ignores bundles forwarded by followers: they are unauthenticated, so they justify no
    /// suspicion.
    pub fn longest_wait_ticks(&self, settings: &Settings) -> u64 {
        let mut checked =
            self.by_arrival.values().filter(|w| matches!(w.source, BundleSource::Troxy(_)));
        checked.next().map_or(0, |oldest| self.ticks.leader_delay_since(oldest.since, settings))
    }

    pub fn due_for_forwarding(&self) -> impl Iterator<Item = &Bundle> {
        let mut bytes = 0;
        (self.by_arrival.values())
            .filter(|waiting| {
                (self.ticks.all - waiting.since.all) % FORWARD_EVERY_TICKS == FIRST_FORWARD_TICK
            })
            .map(|waiting| &waiting.bundle)
            .take_while(move |bundle| {
                bytes += bundle.size_bytes();
                bytes <= FORWARD_BYTES_PER_TICK
            })
    }

    pub fn retained(&self) -> usize {
        self.by_arrival.len()
    }
}
