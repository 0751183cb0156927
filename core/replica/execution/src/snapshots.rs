//! The states at recent checkpoints, and serving them to replicas that are catching up.

use std::collections::BTreeMap;
use std::time::Duration;

use troika_store::{Piece, Place, State};
use troika_wire::limits::FRAME_BYTES_MAX;
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;
use troika_wire::{NodeId, OrderNumber};

use crate::messages::{Out, PeerMessage};

pub const PLACES_PER_FETCH_MAX: usize = 512;
pub const PIECES_BYTES: usize = 1024 * 1024;
/// A peer's news of the stable checkpoint is a little old by the time that it asks for it.
const KEPT_BELOW_STABLE: usize = 2;
/// Bounds the work that a peer can cause by asking.
const ANSWERS_PER_TICK_MAX: u32 = 32;
const LOAN: Duration = Duration::from_secs(10);
/// No row that a lent state uses can be deleted. A longer transfer goes on with a newer state.
const LOAN_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Snapshots {
    /// The base of the cold start that this node signed last. It may have executed more since.
    pub promised: Option<State>,
    by_order: BTreeMap<OrderNumber, State>,
    /// What each peer is fetching. It outlives newer checkpoints, so a transfer ends under load.
    lent: BTreeMap<NodeId, Loan>,
    /// Each peer's latest question.
    asked: BTreeMap<NodeId, (Checkpoint, Vec<Place>)>,
    answers: BTreeMap<NodeId, u32>,
    next_tick: Time,
}

struct Loan {
    state: State,
    since: Time,
    until: Time,
}

impl Snapshots {
    pub fn add(&mut self, order: OrderNumber, state: State) {
        self.by_order.insert(order, state);
    }

    pub fn get(&self, order: OrderNumber) -> Option<&State> {
        self.by_order.get(&order)
    }

    pub fn find(&self, checkpoint: Checkpoint) -> Option<&State> {
        let mut candidates = self.get(checkpoint.order).into_iter().chain(&self.promised);
        candidates.find(|state| state.digest() == checkpoint.state)
    }

    /// Those above `executed` are of a history that a later epoch has left behind.
    pub fn trim(&mut self, stable: OrderNumber, executed: OrderNumber) {
        self.by_order.retain(|order, _| *order <= executed);
        if let Some((&newest_dropped, _)) =
            self.by_order.range(..stable).nth_back(KEPT_BELOW_STABLE)
        {
            self.by_order = self.by_order.split_off(&(newest_dropped + 1));
        }
    }

    pub fn forget_between(&mut self, low: OrderNumber, high: OrderNumber) {
        self.by_order.retain(|order, _| *order <= low || *order >= high);
    }

    pub fn ask(&mut self, peer: NodeId, checkpoint: Checkpoint, mut places: Vec<Place>) {
        places.truncate(PLACES_PER_FETCH_MAX);
        self.asked.insert(peer, (checkpoint, places));
    }

    pub fn answer(&mut self, now: Time, tick: Duration, out: &mut Out) {
        if now >= self.next_tick {
            self.next_tick = now + tick;
            self.answers.clear();
            self.lent.retain(|_, loan| now < loan.until.min(loan.since + LOAN_MAX));
        }
        for (peer, (checkpoint, places)) in std::mem::take(&mut self.asked) {
            let answers = self.answers.entry(peer).or_default();
            if *answers == ANSWERS_PER_TICK_MAX {
                self.asked.insert(peer, (checkpoint, places));
            } else {
                *answers += 1;
                out.send(
                    peer,
                    PeerMessage::Pieces(checkpoint, self.serve(now, peer, checkpoint, places)),
                );
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        (!self.asked.is_empty()).then_some(self.next_tick)
    }

    fn serve(
        &mut self,
        now: Time,
        peer: NodeId,
        checkpoint: Checkpoint,
        places: Vec<Place>,
    ) -> Vec<(Place, Piece)> {
        let lent = self.lent.get(&peer).filter(|loan| loan.state.digest() == checkpoint.state);
        let found = self.find(checkpoint).map(|state| (state.clone(), now));
        let Some((state, since)) = found.or(lent.map(|loan| (loan.state.clone(), loan.since)))
        else {
            return Vec::new();
        };
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for place in places {
            let Some(piece) = state.piece(&place).filter(|_| bytes < PIECES_BYTES) else { break };
            bytes += piece.size_bytes();
            // The longest piece fits in a frame only by itself.
            if bytes > FRAME_BYTES_MAX - PIECES_BYTES {
                pieces.clear();
            }
            pieces.push((place, piece));
        }
        self.lent.insert(peer, Loan { state, since, until: now + LOAN });
        pieces
    }

    pub fn len(&self) -> usize {
        self.by_order.len() + self.lent.len()
    }
}

#[cfg(test)]
mod tests {
    use troika_store::Table;

    use super::*;

    fn state(order: OrderNumber) -> (Checkpoint, State) {
        let mut state = State::in_memory().unwrap();
        state.put(Table(0), b"order", order.to_string().into());
        (Checkpoint { order, state: state.digest() }, state)
    }

    fn serves(snapshots: &mut Snapshots, checkpoint: Checkpoint, second: u64) -> bool {
        let mut out = Out::default();
        snapshots.ask(NodeId(1), checkpoint, vec![Place::default()]);
        snapshots.answer(Time::from_secs(second), Duration::from_millis(100), &mut out);
        matches!(&out.sends[..], [(_, PeerMessage::Pieces(_, pieces))] if !pieces.is_empty())
    }

    #[test]
    fn asking_on_and_on_does_not_keep_a_loan_for_ever() {
        let (mut snapshots, (old, old_state)) = (Snapshots::default(), state(1));
        snapshots.add(1, old_state);
        assert!(serves(&mut snapshots, old, 0));
        (2..9).for_each(|order| snapshots.add(order, state(order).1));
        snapshots.trim(8, 8);
        let refused_at = (1..999).find(|second| !serves(&mut snapshots, old, *second));
        assert_eq!(refused_at, Some(LOAN_MAX.as_secs()));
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
