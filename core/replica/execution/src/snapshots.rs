//! Keeps the states of recent checkpoints, and serves them to replicas that are catching up.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use troika_store::{BlockId, Snapshot, Store};
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;
use troika_wire::{NodeId, OrderNumber};

use crate::messages::{Fetch, Out, PeerMessage};

pub const BLOCKS_PER_FETCH_MAX: usize = 512;
pub const FETCH_RESPONSE_BYTES: usize = 1024 * 1024;
/// The stable checkpoint that a peer requests is slightly old by the time the request arrives.
const KEPT_BELOW_STABLE: usize = 2;
/// Bounds the work that a peer's requests can cause.
const RESPONSES_PER_TICK_MAX: u32 = 32;
const PIN_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// No block of a pinned state can be deleted, so a longer transfer continues with a newer state.
pub const PIN_DURATION_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Snapshots {
    /// The base of the cold start that this node signed last. It may have executed more since.
    pub promised: Option<Snapshot>,
    by_order: BTreeMap<OrderNumber, Snapshot>,
    /// The state that each peer is fetching. It outlives newer checkpoints, so that a transfer can
    /// finish under load.
    pinned: BTreeMap<NodeId, PinnedState>,
    /// Each peer's latest request.
    requests: BTreeMap<NodeId, Fetch>,
    responses: BTreeMap<NodeId, u32>,
    next_tick: Time,
}

struct PinnedState {
    state: Snapshot,
    since: Time,
    until: Time,
}

impl Snapshots {
    pub fn add(&mut self, order: OrderNumber, state: Snapshot) {
        self.by_order.insert(order, state);
    }

    pub fn get(&self, order: OrderNumber) -> Option<&Snapshot> {
        self.by_order.get(&order)
    }

    pub fn find(&self, checkpoint: Checkpoint) -> Option<&Snapshot> {
        let mut candidates = self.get(checkpoint.order).into_iter().chain(&self.promised);
        candidates.find(|state| state.digest() == checkpoint.state)
    }

    /// Snapshots above `executed` belong to a history that a later epoch has abandoned.
    pub fn trim(&mut self, stable: OrderNumber, executed: OrderNumber) {
        self.by_order.retain(|order, _| *order <= executed);
        if let Some((&dropped, _)) = self.by_order.range(..stable).nth_back(KEPT_BELOW_STABLE) {
            self.by_order = self.by_order.split_off(&(dropped + 1));
        }
    }

    pub fn remove_between(&mut self, low: OrderNumber, high: OrderNumber) {
        self.by_order.retain(|order, _| *order <= low || *order >= high);
    }

    pub fn queue_fetch(&mut self, peer: NodeId, mut fetch: Fetch) {
        fetch.blocks.truncate(BLOCKS_PER_FETCH_MAX);
        self.requests.insert(peer, fetch);
    }

    pub fn respond(&mut self, now: Time, tick: Duration, store: &Store, out: &mut Out) {
        if now >= self.next_tick {
            self.next_tick = now + tick;
            self.responses.clear();
            self.pinned.retain(|_, pin| now < pin.until.min(pin.since + PIN_DURATION_MAX));
        }
        for (peer, fetch) in std::mem::take(&mut self.requests) {
            let responses = self.responses.entry(peer).or_default();
            if *responses == RESPONSES_PER_TICK_MAX {
                self.requests.insert(peer, fetch);
            } else {
                *responses += 1;
                out.send(
                    peer,
                    PeerMessage::Blocks(fetch.number, self.serve(now, peer, &fetch, store)),
                );
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        (!self.requests.is_empty()).then_some(self.next_tick)
    }

    /// Most blocks of an older checkpoint are still in the store, so they are served without it.
    fn serve(
        &mut self,
        now: Time,
        peer: NodeId,
        fetch: &Fetch,
        store: &Store,
    ) -> Vec<(BlockId, Bytes)> {
        let pinned =
            self.pinned.get(&peer).filter(|pin| pin.state.digest() == fetch.checkpoint.state);
        let found = self.find(fetch.checkpoint).map(|state| (state.clone(), now));
        let found = found.or(pinned.map(|pin| (pin.state.clone(), pin.since)));
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        for id in &fetch.blocks {
            let block = found.as_ref().map_or_else(|| store.find(id), |(state, _)| state.block(id));
            bytes += block.as_ref().map_or(0, Bytes::len);
            blocks.extend(block.map(|block| (*id, block)));
            if bytes >= FETCH_RESPONSE_BYTES {
                break;
            }
        }
        if let Some((state, since)) = found {
            self.pinned.insert(peer, PinnedState { state, since, until: now + PIN_IDLE_TIMEOUT });
        }
        blocks
    }

    pub fn len(&self) -> usize {
        self.by_order.len() + self.pinned.len()
    }
}

#[cfg(test)]
mod tests {
    use troika_store::{Keyspace, State, StateTransfer, Thresholds};

    use super::*;

    fn state(order: OrderNumber) -> (Checkpoint, Snapshot) {
        let mut state = State::in_memory(Thresholds::TINY).unwrap();
        state.put(Keyspace(0), "order".into(), order.to_string().into());
        let state = state.seal();
        (Checkpoint { order, state: state.digest() }, state)
    }

    fn serves(snapshots: &mut Snapshots, checkpoint: Checkpoint, second: u64) -> bool {
        let mut out = Out::default();
        let transfer = StateTransfer::new(state(0).1, checkpoint.state);
        let blocks = transfer.wanted().map(|(id, _)| id).collect();
        snapshots.queue_fetch(NodeId(1), Fetch { number: 0, checkpoint, blocks });
        snapshots.respond(
            Time::from_secs(second),
            Duration::from_millis(100),
            transfer.store(),
            &mut out,
        );
        matches!(&out.sends[..], [(_, PeerMessage::Blocks(_, blocks))] if !blocks.is_empty())
    }

    #[test]
    fn repeated_fetches_do_not_pin_a_state_forever() {
        let (mut snapshots, (old, old_state)) = (Snapshots::default(), state(1));
        snapshots.add(1, old_state);
        assert!(serves(&mut snapshots, old, 0));
        (2..9).for_each(|order| snapshots.add(order, state(order).1));
        snapshots.trim(8, 8);
        let refused_at = (1..999).find(|second| !serves(&mut snapshots, old, *second));
        assert_eq!(refused_at, Some(PIN_DURATION_MAX.as_secs()));
    }

    #[test]
    fn a_promised_state_is_served_however_far_the_node_has_gone() {
        let (mut snapshots, (promised, promised_state)) = (Snapshots::default(), state(1));
        snapshots.promised = Some(promised_state);
        (2..9).for_each(|order| snapshots.add(order, state(order).1));
        snapshots.trim(8, 8);
        assert!(serves(&mut snapshots, promised, 0));
    }
}
