//! The queue of bytes waiting to be sent on one link.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::FIRST_PILLAR_CHANNEL;
use super::budget::PeerBudget;

/// Equal-sized chunks do not fragment the heap, and each is freed as soon as it is sent.
const CHUNK_BYTES: usize = 128 * 1024;

/// The first chunk needs no reservation, so heartbeats pass however much the other links hold.
/// Further chunks are reserved from the peer's budget.
pub struct SendQueue {
    chunks: VecDeque<Vec<u8>>,
    spare: Vec<u8>,
    budget: Arc<Semaphore>,
    /// The part of the budget that this queue leaves to the other links.
    left_free_bytes: usize,
}

impl SendQueue {
    pub fn new(budget: &PeerBudget, channel: u8) -> Self {
        let left_free_bytes =
            if channel >= FIRST_PILLAR_CHANNEL { budget.kept_from_pillars } else { 0 };
        Self {
            chunks: VecDeque::new(),
            spare: Vec::new(),
            budget: budget.unsent.clone(),
            left_free_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// A frame that does not fit is dropped whole.
    pub fn push(&mut self, frame: &[u8]) {
        let room = self.chunks.back().map_or(0, |last| CHUNK_BYTES - last.len());
        let (first, rest) = frame.split_at(room.min(frame.len()));
        if self.reserve_for(self.chunks.len() + rest.len().div_ceil(CHUNK_BYTES)) {
            self.chunks.back_mut().into_iter().for_each(|last| last.extend_from_slice(first));
            for bytes in rest.chunks(CHUNK_BYTES) {
                let mut chunk = std::mem::take(&mut self.spare);
                chunk.reserve_exact(CHUNK_BYTES);
                chunk.extend_from_slice(bytes);
                self.chunks.push_back(chunk);
            }
        }
    }

    pub fn pop(&mut self) -> Option<Vec<u8>> {
        if self.chunks.len() > 1 {
            self.budget.add_permits(CHUNK_BYTES);
        }
        self.chunks.pop_front()
    }

    /// Keeps a sent chunk for reuse.
    pub fn recycle(&mut self, mut chunk: Vec<u8>) {
        chunk.clear();
        self.spare = chunk;
    }

    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }

    fn reserve_for(&self, chunks: usize) -> bool {
        let more = chunks.saturating_sub(self.chunks.len().max(1)) * CHUNK_BYTES;
        more == 0
            || more + self.left_free_bytes <= self.budget.available_permits()
                && self.budget.try_acquire_many(more as u32).map(|it| it.forget()).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::limits::FRAME_BYTES_MAX;

    use super::*;

    fn drain(queue: &mut SendQueue) -> Vec<u8> {
        std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>().concat()
    }

    #[test]
    fn frames_leave_whole_and_in_order() {
        let mut queue = SendQueue::new(&PeerBudget::new(6), FIRST_PILLAR_CHANNEL);
        let lengths = [5, CHUNK_BYTES - 5, 1, FRAME_BYTES_MAX, FRAME_BYTES_MAX, 7];
        let frames: Vec<_> = (0..).zip(lengths).map(|(byte, length)| vec![byte; length]).collect();
        frames.iter().for_each(|frame| queue.push(frame));
        assert!(drain(&mut queue) == [frames[..4].concat(), frames[5].clone()].concat());
    }

    #[test]
    fn stalled_pillars_leave_room_for_execution_and_short_frames_always_pass() {
        let budget = PeerBudget::new(2);
        let whole = budget.unsent.available_permits();
        let mut queues = [2, 3, 1, 0].map(|channel| SendQueue::new(&budget, channel));
        for queue in &mut queues[..3] {
            (0..1000).for_each(|_| queue.push(&[0; 100_000]));
        }
        queues[3].push(b"heartbeat");
        assert_eq!(budget.unsent.available_permits(), 0);
        let held = queues.each_mut().map(|queue| drain(queue).len());
        assert_eq!(held, [16_900_000, 100_000, 16_900_000, 9]);
        assert_eq!(budget.unsent.available_permits(), whole);
    }
}
