//! Fetches the state of a certified checkpoint whose batches this replica never received.
//!
//! All peers are asked at once, for different blocks. Each has one request outstanding, which is
//! sized to take about a tick on its link. Blocks verify themselves, so a late answer still counts,
//! and an idle peer takes over what a slow one was asked for.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use troika_store::{BlockId, Snapshot, StateTransfer};
use troika_wire::health::TransferProgress;
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::stage::Time;
use troika_wire::{NodeId, ReplicaContext};

use crate::messages::{Fetch, Out, PeerMessage};
use crate::snapshots::{BLOCKS_PER_FETCH_MAX, FETCH_RESPONSE_BYTES, PIN_DURATION_MAX};

const TIMEOUT_TICKS_MIN: u32 = 3;
const TIMEOUT_TICKS_MAX: u32 = 64;
const FETCH_BYTES_MIN: usize = 32 * 1024;

pub struct CatchUp {
    tick: Duration,
    started: Time,
    transfer: StateTransfer,
    target: CertifiedCheckpoint,
    /// Becomes the target if no peer delivers the current one.
    newest: CertifiedCheckpoint,
    peers: BTreeMap<NodeId, Peer>,
    /// Their answers may still be on their way, so they are asked for again last.
    overdue: HashSet<BlockId>,
    last_progress: Time,
    /// How long to go without progress before changing the target. It doubles each time, so that
    /// a slow link gets its blocks through.
    patience: Duration,
    /// After this long, one peer's lack of blocks is enough, or a faulty peer could hand out the last
    /// copies slowly. It doubles each time, or that peer could keep the target changing.
    target_lifetime: Duration,
    target_since: Time,
    last_turn: Time,
}

struct Peer {
    number: u64,
    requested: Vec<BlockId>,
    sent: Time,
    /// It is asked again then, at the latest.
    due: Time,
    timeout: Duration,
    fastest_answer: Duration,
    fetch_bytes: usize,
    lacks_blocks: bool,
    /// A request has timed out, and nothing has come from it since.
    is_silent: bool,
    /// Its answers come after their timeouts, so silence does not suggest a crash before then.
    is_slow_until: Time,
}

impl CatchUp {
    pub fn start(
        context: &ReplicaContext,
        from: Snapshot,
        target: CertifiedCheckpoint,
        now: Time,
    ) -> Self {
        let tick = context.settings.tick();
        let peer = || Peer {
            // Unlike that of any earlier transfer, whose answer may still arrive.
            number: now.as_micros() as u64,
            requested: Vec::new(),
            sent: now,
            due: now,
            timeout: TIMEOUT_TICKS_MIN * tick,
            fastest_answer: Duration::MAX,
            fetch_bytes: FETCH_BYTES_MIN,
            lacks_blocks: false,
            is_silent: false,
            is_slow_until: now,
        };
        Self {
            tick,
            started: now,
            transfer: StateTransfer::new(from, target.checkpoint().state),
            newest: target.clone(),
            target,
            peers: context.others().map(|node| (node, peer())).collect(),
            overdue: HashSet::new(),
            last_progress: now,
            patience: TIMEOUT_TICKS_MIN * tick,
            target_lifetime: PIN_DURATION_MAX,
            target_since: now,
            last_turn: now,
        }
    }

    pub fn set_newest(&mut self, newest: CertifiedCheckpoint) {
        self.newest = newest;
    }

    pub fn handle_blocks(
        &mut self,
        now: Time,
        from: NodeId,
        number: u64,
        blocks: Vec<(BlockId, Bytes)>,
    ) {
        for (id, bytes) in blocks {
            if self.transfer.accept(id, bytes) {
                self.last_progress = now;
            }
        }
        let Some(peer) = self.peers.get_mut(&from) else { return };
        peer.is_silent = false;
        if peer.number != number {
            // This answer cannot have taken longer than the whole transfer.
            peer.is_slow_until = now + 2 * (now - self.started);
        }
        if peer.number != number || peer.requested.is_empty() {
            return;
        }
        peer.lacks_blocks = peer.requested.drain(..).any(|id| self.transfer.wants(&id));
        peer.due = if peer.lacks_blocks { now + TIMEOUT_TICKS_MIN * self.tick } else { now };

        let took = now - peer.sent;
        peer.fastest_answer = peer.fastest_answer.min(took);
        peer.timeout =
            (4 * took).clamp(TIMEOUT_TICKS_MIN * self.tick, TIMEOUT_TICKS_MAX * self.tick);
        let is_quick = took - peer.fastest_answer < self.tick;
        let bytes = if is_quick { peer.fetch_bytes * 2 } else { peer.fetch_bytes / 2 };
        peer.fetch_bytes = bytes.clamp(FETCH_BYTES_MIN, FETCH_RESPONSE_BYTES);
    }

    pub fn end_turn(&mut self, now: Time, out: &mut Out) {
        self.last_turn = now;
        // This node's own work and its disk are no fault of the peers.
        if self.transfer.can_step() || self.transfer.store().is_congested() {
            self.last_progress = now;
        }
        self.change_target_if_stuck(now);
        self.transfer.step();
        for node in Vec::from_iter(self.peers.keys().copied()) {
            if self.peers[&node].due <= now && !self.transfer.store().is_congested() {
                self.send_fetch(now, node, out);
            }
        }
    }

    /// Timeouts are noticed at the executor's ticks.
    pub fn deadline(&self) -> Option<Time> {
        self.transfer.can_step().then_some(self.last_turn)
    }

    pub fn target(&self) -> &CertifiedCheckpoint {
        &self.target
    }

    pub fn progress(&self) -> Option<TransferProgress> {
        self.transfer.progress()
    }

    pub fn finished(&self) -> Option<Snapshot> {
        self.transfer.finished()
    }

    fn change_target_if_stuck(&mut self, now: Time) {
        let is_lacking = self.peers.values().any(|peer| peer.lacks_blocks);
        // Once the manifest is here, a silent peer may only be slow to send a large block.
        let has_begun = self.transfer.progress().is_some();
        let seems_dead = |peer: &Peer| peer.is_silent && now >= peer.is_slow_until && !has_begun;
        let is_gone =
            is_lacking && self.peers.values().all(|peer| peer.lacks_blocks || seems_dead(peer));
        let is_overdue = now >= self.last_progress + self.patience;
        let is_old = is_lacking && now >= self.target_since + self.target_lifetime;
        if self.newest == self.target || self.finished().is_some() {
            return;
        }
        match (is_gone, is_overdue, is_old) {
            (true, ..) => {}
            (_, true, _) => self.patience *= 2,
            (.., true) => self.target_lifetime *= 2,
            _ => return,
        }
        (self.target, self.last_progress, self.target_since) = (self.newest.clone(), now, now);
        self.transfer.set_target(self.target.checkpoint().state);
        for peer in self.peers.values_mut().filter(|peer| peer.requested.is_empty()) {
            (peer.lacks_blocks, peer.due) = (false, now);
        }
    }

    fn send_fetch(&mut self, now: Time, node: NodeId, out: &mut Out) {
        self.overdue.extend(&self.peers[&node].requested);
        self.overdue.retain(|id| self.transfer.wants(id));
        let others = self.peers.iter().filter(|(other, _)| **other != node).map(|(_, peer)| peer);
        let asked_of_others = |is_slow_included: bool| -> HashSet<&BlockId> {
            let peers =
                others.clone().filter(|peer| is_slow_included || now < peer.sent + self.tick);
            peers.flat_map(|peer| &peer.requested).collect()
        };
        // A peer keeps a checkpoint only briefly unless it is asked for it. So the manifest and the
        // roots, whose sizes are unknown, are asked of all.
        let choose = |taken: HashSet<&BlockId>| -> Vec<BlockId> {
            let mut room = self.peers[&node].fetch_bytes;
            let free =
                self.transfer.wanted().filter(|(id, bytes)| *bytes == 0 || !taken.contains(id));
            let fitting = free.take(BLOCKS_PER_FETCH_MAX).map_while(|(id, bytes)| {
                (room > 0).then(|| room = room.saturating_sub(bytes)).map(|()| id)
            });
            fitting.collect()
        };
        let mut blocks = choose(asked_of_others(true).into_iter().chain(&self.overdue).collect());
        if blocks.is_empty() {
            blocks = choose(asked_of_others(false));
        }
        let Some(peer) = self.peers.get_mut(&node) else { return };
        if !std::mem::replace(&mut peer.requested, blocks.clone()).is_empty() {
            peer.timeout = (2 * peer.timeout).min(TIMEOUT_TICKS_MAX * self.tick);
            (peer.fetch_bytes, peer.is_silent) = (FETCH_BYTES_MIN, true);
        }
        if !blocks.is_empty() {
            (peer.number, peer.sent, peer.due) = (peer.number + 1, now, now + peer.timeout);
            let fetch = Fetch { number: peer.number, checkpoint: self.target.checkpoint(), blocks };
            out.send(node, PeerMessage::Fetch(fetch));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use troika_store::{Keyspace, State, Thresholds};
    use troika_wire::epoch::MemberKeys;
    use troika_wire::ordering::Checkpoint;
    use troika_wire::{Digest, Incarnation, Protocol, Settings};

    use super::*;

    const FAULTY: NodeId = NodeId(1);
    const STATE_BYTES: usize = 40 * 200_000;

    fn cluster() -> (MemberKeys, ReplicaContext) {
        let member_keys =
            MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3]).unwrap();
        let context =
            ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &member_keys, Settings::default());
        (member_keys, context)
    }

    /// Both peers share one link. Returns the seconds that the transfer took, and the bytes sent.
    fn transfer(bytes_per_ms: usize, blocks_from_faulty: usize) -> (u64, usize) {
        let (member_keys, context) = cluster();
        let [mut state, mut empty] =
            [(); 2].map(|()| State::in_memory(Thresholds::PRODUCTION).unwrap());
        (0..40).for_each(|key| state.put(Keyspace(0), vec![key].into(), vec![key; 200_000].into()));
        let state = state.seal();
        let stable = Some((Checkpoint { order: 64, state: state.digest() }, "".into()));
        let target = CertifiedCheckpoint { certificate: member_keys.genesis().clone(), stable };

        let mut catch_up = CatchUp::start(&context, empty.seal(), target, Time::ZERO);
        let (mut in_flight, mut link_is_free, mut sent) = (VecDeque::<(u64, _, _, _)>::new(), 0, 0);
        for ms in 0..600_000 {
            let (now, mut out) = (Time::from_millis(ms), Out::default());
            while let Some((_, from, number, blocks)) = in_flight.pop_front_if(|(at, ..)| *at <= ms)
            {
                catch_up.handle_blocks(now, from, number, blocks);
            }
            catch_up.end_turn(now, &mut out);
            if let Some(copy) = catch_up.finished() {
                assert_eq!(copy.digest(), state.digest());
                return (ms / 1000, sent);
            }
            for (to, message) in out.sends {
                let PeerMessage::Fetch(Fetch { number, blocks, .. }) = message else { panic!() };
                let (from, count) = if to.includes(FAULTY) {
                    (FAULTY, blocks_from_faulty)
                } else {
                    (NodeId(2), usize::MAX)
                };
                let blocks = Vec::from_iter(
                    blocks.iter().take(count).map(|id| (*id, state.block(id).unwrap())),
                );
                let bytes: usize = blocks.iter().map(|(_, bytes)| bytes.len()).sum();
                (link_is_free, sent) =
                    (link_is_free.max(ms) + (bytes / bytes_per_ms) as u64, sent + bytes);
                in_flight.push_back((link_is_free, from, number, blocks));
            }
        }
        panic!("the transfer did not end");
    }

    #[test]
    fn a_slow_link_carries_each_block_about_once() {
        for bytes_per_ms in [125, 500, 2500] {
            let (seconds, sent) = transfer(bytes_per_ms, usize::MAX);
            assert!(sent < STATE_BYTES * 5 / 4, "{sent} bytes in {seconds} s");
            assert!(seconds as usize <= STATE_BYTES * 5 / 4 / bytes_per_ms / 1000);
        }
    }

    #[test]
    fn a_dead_peer_does_not_delay_leaving_a_checkpoint_that_the_other_lacks() {
        let (member_keys, context) = cluster();
        let checkpoint = |order| CertifiedCheckpoint {
            certificate: member_keys.genesis().clone(),
            stable: Some((Checkpoint { order, state: Digest::of("state", &order) }, "".into())),
        };
        let empty = State::in_memory(Thresholds::TINY).unwrap().seal();
        let mut catch_up = CatchUp::start(&context, empty, checkpoint(0), Time::ZERO);
        for order in 1..500 {
            let (now, mut out) = (Time::from_millis(10 * order), Out::default());
            if order == 40 {
                let earlier_fetch = 1;
                catch_up.handle_blocks(now, FAULTY, earlier_fetch, Vec::new());
            }
            catch_up.set_newest(checkpoint(order));
            catch_up.end_turn(now, &mut out);
            for (_, message) in out.sends.into_iter().filter(|(to, _)| !to.includes(FAULTY)) {
                let PeerMessage::Fetch(Fetch { number, .. }) = message else { panic!() };
                catch_up.handle_blocks(now, NodeId(2), number, Vec::new());
            }
        }
        assert_eq!(catch_up.target().checkpoint().order, 499);
    }

    #[test]
    fn a_silent_peer_gets_ever_longer_once_the_manifest_is_here() {
        let (member_keys, context) = cluster();
        let [mut state, mut empty] =
            [(); 2].map(|()| State::in_memory(Thresholds::PRODUCTION).unwrap());
        state.put(Keyspace(0), "key".into(), "value".into());
        let state = state.seal();
        let checkpoint = |order| CertifiedCheckpoint {
            certificate: member_keys.genesis().clone(),
            stable: Some((Checkpoint { order, state: state.digest() }, "".into())),
        };
        let mut catch_up = CatchUp::start(&context, empty.seal(), checkpoint(0), Time::ZERO);
        let mut targets = HashSet::new();
        for order in 1..1000 {
            let (now, mut out) = (Time::from_millis(10 * order), Out::default());
            catch_up.set_newest(checkpoint(order));
            catch_up.end_turn(now, &mut out);
            targets.insert(catch_up.target().checkpoint().order);
            for (_, message) in out.sends.into_iter().filter(|(to, _)| to.includes(FAULTY)) {
                let PeerMessage::Fetch(Fetch { number, blocks, .. }) = message else { panic!() };
                let manifest = blocks.iter().filter(|_| catch_up.progress().is_none());
                let manifest = manifest.map(|id| (*id, state.block(id).unwrap())).collect();
                catch_up.handle_blocks(now, FAULTY, number, manifest);
            }
        }
        // Five doublings of three ticks fit in these ten seconds.
        assert_eq!(targets.len(), 1 + 5);
    }

    #[test]
    fn the_manifest_arrives_from_a_peer_that_is_slower_than_the_longest_timeout() {
        let (member_keys, context) = cluster();
        let [mut state, mut empty] =
            [(); 2].map(|()| State::in_memory(Thresholds::PRODUCTION).unwrap());
        let mut snapshots = Vec::new();
        let mut next_checkpoint = |snapshots: &mut Vec<Snapshot>| {
            let order = snapshots.len() as u64;
            state.put(Keyspace(0), "key".into(), order.to_string().into());
            snapshots.push(state.seal());
            let checkpoint = Checkpoint { order, state: snapshots[order as usize].digest() };
            let certificate = member_keys.genesis().clone();
            CertifiedCheckpoint { certificate, stable: Some((checkpoint, "".into())) }
        };
        let first = next_checkpoint(&mut snapshots);
        let mut catch_up = CatchUp::start(&context, empty.seal(), first, Time::ZERO);
        let (tick, mut in_flight) = (context.settings.tick(), VecDeque::new());
        let has_arrived = (1..1000).any(|ticks| {
            let (now, mut out) = (ticks * tick, Out::default());
            catch_up.set_newest(next_checkpoint(&mut snapshots));
            catch_up.end_turn(now, &mut out);
            for (to, message) in out.sends {
                let PeerMessage::Fetch(fetch) = message else { panic!() };
                match to.includes(FAULTY) {
                    true => catch_up.handle_blocks(now, FAULTY, fetch.number, Vec::new()),
                    false => in_flight.push_back((ticks + TIMEOUT_TICKS_MAX + 6, fetch)),
                }
            }
            if let Some((_, fetch)) = in_flight.pop_front_if(|(at, _)| *at <= ticks) {
                let snapshot = &snapshots[fetch.checkpoint.order as usize];
                let blocks = fetch.blocks.iter().map(|id| (*id, snapshot.block(id).unwrap()));
                catch_up.handle_blocks(now, NodeId(2), fetch.number, blocks.collect());
            }
            catch_up.progress().is_some()
        });
        assert!(has_arrived);
    }

    #[test]
    fn a_peer_that_sends_too_little_does_not_delay_the_transfer() {
        assert_eq!([0, 1].map(|blocks| transfer(100_000, blocks).0), [0, 0]);
    }
}
