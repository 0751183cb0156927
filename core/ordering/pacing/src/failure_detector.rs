//! Tracks silent and disconnected peers, and adapts the view-change timeout.

use troika_wire::{NodeId, ReplicaContext, TICKS_PER_TIMEOUT};

const DOUBLINGS_MAX: u32 = 6;
/// A view that lasts this many timeouts shows that the timeout is long enough.
const STABLE_VIEW_TIMEOUTS: u64 = 4;

pub struct FailureDetector {
    me: NodeId,
    silent_ticks: Vec<u64>,
    link_lost: Vec<bool>,
    doublings: u32,
    stable_ticks: u64,
    view_was_stable: bool,
}

impl FailureDetector {
    pub fn new(context: &ReplicaContext) -> Self {
        Self {
            me: context.me,
            silent_ticks: vec![0; context.members.size()],
            link_lost: vec![false; context.members.size()],
            doublings: 0,
            stable_ticks: 0,
            view_was_stable: true,
        }
    }

    pub fn timeout_ticks(&self) -> u64 {
        u64::from(TICKS_PER_TIMEOUT) << self.doublings
    }

    pub fn record_activity(&mut self, peer: NodeId) {
        if let Some(ticks) = self.silent_ticks.get_mut(peer.index()) {
            *ticks = 0;
            self.link_lost[peer.index()] = false;
        }
    }

    pub fn link_lost(&mut self, peer: NodeId) {
        if let Some(lost) = self.link_lost.get_mut(peer.index()) {
            *lost = true;
        }
    }

    pub fn is_link_lost(&self, peer: NodeId) -> bool {
        self.link_lost[peer.index()]
    }

    pub fn is_silent(&self, peer: NodeId) -> bool {
        peer != self.me && self.silent_ticks[peer.index()] > self.timeout_ticks()
    }

    pub fn tick(&mut self, established: bool) {
        self.silent_ticks.iter_mut().for_each(|ticks| *ticks += 1);
        self.stable_ticks += u64::from(established);
        if self.stable_ticks >= STABLE_VIEW_TIMEOUTS * self.timeout_ticks() {
            self.stable_ticks = 0;
            self.view_was_stable = true;
            self.doublings = self.doublings.saturating_sub(1);
        }
    }

    /// Views that fail in quick succession double the timeout.
    pub fn on_view_change(&mut self) {
        if !std::mem::take(&mut self.view_was_stable) {
            self.doublings = (self.doublings + 1).min(DOUBLINGS_MAX);
        }
        self.stable_ticks = 0;
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::{Incarnation, Membership, Protocol, Settings};

    use super::*;

    #[test]
    fn the_timeout_doubles_while_views_fail_and_shrinks_in_a_stable_view() {
        let incarnation = Incarnation([0; 16]);
        let members =
            Membership::new(0, vec![incarnation; 3], Default::default(), NodeId(0)).unwrap();
        let mut detector = FailureDetector::new(&ReplicaContext {
            me: NodeId(0),
            incarnation,
            members,
            settings: Settings::default(),
            protocol: Protocol::Hybster,
        });
        let timeouts = [(); 9].map(|()| {
            detector.on_view_change();
            detector.timeout_ticks()
        });
        assert_eq!(timeouts, [8, 16, 32, 64, 128, 256, 512, 512, 512]);

        (0..10_000).for_each(|_| detector.tick(false));
        assert_eq!(detector.timeout_ticks(), 512);
        (0..4 * 1024).for_each(|_| detector.tick(true));
        assert_eq!(detector.timeout_ticks(), 8);
    }
}
