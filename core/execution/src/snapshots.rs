//! The states at recent checkpoints, and serving them to replicas that are catching up.

use std::collections::BTreeMap;
use std::time::Duration;

use troika_store::{Piece, Place, State};
use troika_wire::stage::Time;
use troika_wire::{NodeId, Order};

use crate::messages::{Out, TransferMessage};

pub const PLACES_PER_FETCH_MAX: usize = 512;
pub const PIECES_BYTES: usize = 1024 * 1024;
/// A peer's news of the stable checkpoint is a little old by the time that it asks for it.
const KEPT_BELOW_STABLE: usize = 2;
/// Bounds the work that a peer can cause by asking.
const ANSWERS_PER_TICK_MAX: u32 = 32;
const LOAN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Snapshots {
    by_order: BTreeMap<Order, State>,
    /// What each peer is fetching. It outlives newer checkpoints, so a transfer ends under load.
    lent: BTreeMap<NodeId, (Order, State, Time)>,
    /// Each peer's latest question.
    asked: BTreeMap<NodeId, (Order, Vec<Place>)>,
    answers: BTreeMap<NodeId, u32>,
    next_tick: Time,
}

impl Snapshots {
    pub fn add(&mut self, order: Order, state: State) {
        self.by_order.insert(order, state);
    }

    pub fn get(&self, order: Order) -> Option<&State> {
        self.by_order.get(&order)
    }

    pub fn trim(&mut self, now: Time, stable: Order) {
        if let Some((&newest_dropped, _)) =
            self.by_order.range(..stable).nth_back(KEPT_BELOW_STABLE)
        {
            self.by_order = self.by_order.split_off(&(newest_dropped + 1));
        }
        self.lent.retain(|_, (_, _, until)| *until > now);
    }

    pub fn ask(&mut self, peer: NodeId, order: Order, mut places: Vec<Place>) {
        places.truncate(PLACES_PER_FETCH_MAX);
        self.asked.insert(peer, (order, places));
    }

    pub fn answer(&mut self, now: Time, tick: Duration, out: &mut Out) {
        if now >= self.next_tick {
            self.next_tick = now + tick;
            self.answers.clear();
        }
        for (peer, (order, places)) in std::mem::take(&mut self.asked) {
            let answers = self.answers.entry(peer).or_default();
            if *answers == ANSWERS_PER_TICK_MAX {
                self.asked.insert(peer, (order, places));
            } else {
                *answers += 1;
                out.send(
                    peer,
                    TransferMessage::Pieces(order, self.serve(now, peer, order, places)),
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
        order: Order,
        places: Vec<Place>,
    ) -> Vec<(Place, Piece)> {
        let on_loan = self.lent.get(&peer).filter(|(lent, ..)| *lent == order);
        let Some(state) = on_loan.map(|(_, state, _)| state).or(self.get(order)).cloned() else {
            return Vec::new();
        };
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        for place in places {
            let Some(piece) = state.piece(&place).filter(|_| bytes < PIECES_BYTES) else { break };
            bytes += piece.size_bytes();
            pieces.push((place, piece));
        }
        self.lent.insert(peer, (order, state, now + LOAN));
        pieces
    }

    pub fn len(&self) -> usize {
        self.by_order.len() + self.lent.len()
    }
}
