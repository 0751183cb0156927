//! Fetching the state at a stable checkpoint whose batches this replica never saw.

use troika_store::{Piece, Place, State, Transfer};
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Time;
use troika_wire::{NodeId, Order, Seat};

use crate::messages::{Out, TransferMessage};
use crate::snapshots::{PIECES_BYTES, PLACES_PER_FETCH_MAX};

const PATIENCE_TICKS: u32 = 3;

pub struct CatchUp {
    seat: Seat,
    transfer: Transfer,
    target: Checkpoint,
    /// Becomes the target when a source fails. Until then the one under way is finished.
    newest: Checkpoint,
    source: NodeId,
    asked: usize,
    failures_in_a_row: usize,
    deadline: Time,
}

impl CatchUp {
    pub fn start(seat: &Seat, from: State, target: Checkpoint, now: Time, out: &mut Out) -> Self {
        let mut catch_up = Self {
            seat: seat.clone(),
            transfer: Transfer::new(from, target.state),
            target,
            newest: target,
            source: seat.other_after(seat.me),
            asked: 0,
            failures_in_a_row: 0,
            deadline: now,
        };
        catch_up.ask(now, out);
        catch_up
    }

    pub fn note_stable(&mut self, checkpoint: Checkpoint) {
        self.newest = checkpoint;
    }

    pub fn accept(
        &mut self,
        now: Time,
        from: NodeId,
        order: Order,
        pieces: Vec<(Place, Piece)>,
        out: &mut Out,
    ) {
        let (mut count, mut bytes) = (0, 0);
        for (place, piece) in pieces {
            let size = piece.size_bytes();
            if self.transfer.accept(&place, piece) {
                count += 1;
                bytes += size;
            }
        }
        if from != self.source || order != self.target.order {
            return;
        }
        // A source that lies or trickles is dropped like one that is silent.
        if count >= self.asked || bytes >= PIECES_BYTES {
            self.failures_in_a_row = 0;
            self.ask(now, out);
        } else if self.failures_in_a_row < self.seat.members.size() {
            self.failures_in_a_row += 1;
            self.try_another(now, out);
        }
    }

    pub fn end_turn(&mut self, now: Time, out: &mut Out) {
        if now >= self.deadline {
            self.failures_in_a_row = 0;
            self.try_another(now, out);
        }
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    pub fn target(&self) -> Order {
        self.target.order
    }

    pub fn finished(&self) -> Option<State> {
        self.transfer.finished()
    }

    fn try_another(&mut self, now: Time, out: &mut Out) {
        if self.newest != self.target {
            self.target = self.newest;
            self.transfer.aim_at(self.target.state);
        }
        self.source = self.seat.other_after(self.source);
        self.ask(now, out);
    }

    fn ask(&mut self, now: Time, out: &mut Out) {
        let places: Vec<Place> =
            self.transfer.wanted().take(PLACES_PER_FETCH_MAX).cloned().collect();
        self.asked = places.len();
        self.deadline = now + PATIENCE_TICKS * self.seat.settings.tick();
        if !places.is_empty() {
            out.send(self.source, TransferMessage::Fetch(self.target.order, places));
        }
    }
}
