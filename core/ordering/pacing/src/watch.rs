//! Who has been heard from, and how long to wait for them.

use troika_wire::{NodeId, ReplicaContext, TICKS_PER_TIMEOUT};

const DOUBLINGS_MAX: u32 = 6;
/// A view that lasts this many timeouts shows that the timeout is long enough.
const CALM_TIMEOUTS: u64 = 4;

pub struct Watch {
    me: NodeId,
    silent_ticks: Vec<u64>,
    lost: Vec<bool>,
    doublings: u32,
    calm_ticks: u64,
    view_was_calm: bool,
}

impl Watch {
    pub fn new(seat: &ReplicaContext) -> Self {
        Self {
            me: seat.me,
            silent_ticks: vec![0; seat.members.size()],
            lost: vec![false; seat.members.size()],
            doublings: 0,
            calm_ticks: 0,
            view_was_calm: true,
        }
    }

    pub fn timeout_ticks(&self) -> u64 {
        u64::from(TICKS_PER_TIMEOUT) << self.doublings
    }

    pub fn heard_from(&mut self, peer: NodeId) {
        if let Some(ticks) = self.silent_ticks.get_mut(peer.index()) {
            *ticks = 0;
            self.lost[peer.index()] = false;
        }
    }

    pub fn lost(&mut self, peer: NodeId) {
        if let Some(lost) = self.lost.get_mut(peer.index()) {
            *lost = true;
        }
    }

    pub fn is_lost(&self, peer: NodeId) -> bool {
        self.lost[peer.index()]
    }

    pub fn is_silent(&self, peer: NodeId) -> bool {
        peer != self.me && self.silent_ticks[peer.index()] > self.timeout_ticks()
    }

    pub fn tick(&mut self, established: bool) {
        self.silent_ticks.iter_mut().for_each(|ticks| *ticks += 1);
        self.calm_ticks += u64::from(established);
        if self.calm_ticks >= CALM_TIMEOUTS * self.timeout_ticks() {
            self.calm_ticks = 0;
            self.view_was_calm = true;
            self.doublings = self.doublings.saturating_sub(1);
        }
    }

    /// Views that fail in quick succession double the timeout.
    pub fn left_view(&mut self) {
        if !std::mem::take(&mut self.view_was_calm) {
            self.doublings = (self.doublings + 1).min(DOUBLINGS_MAX);
        }
        self.calm_ticks = 0;
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::{Incarnation, Membership, Protocol, Settings};

    use super::*;

    #[test]
    fn the_timeout_doubles_while_views_fail_and_returns_when_one_lasts() {
        let incarnation = Incarnation([0; 16]);
        let members =
            Membership::new(0, vec![incarnation; 3], Default::default(), NodeId(0)).unwrap();
        let mut watch = Watch::new(&ReplicaContext {
            me: NodeId(0),
            incarnation,
            members,
            settings: Settings::default(),
            protocol: Protocol::Hybster,
        });
        let timeouts = [(); 9].map(|()| {
            watch.left_view();
            watch.timeout_ticks()
        });
        assert_eq!(timeouts, [8, 16, 32, 64, 128, 256, 512, 512, 512]);

        (0..10_000).for_each(|_| watch.tick(false));
        assert_eq!(watch.timeout_ticks(), 512);
        (0..4 * 1024).for_each(|_| watch.tick(true));
        assert_eq!(watch.timeout_ticks(), 8);
    }
}
