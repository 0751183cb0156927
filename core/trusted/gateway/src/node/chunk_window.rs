//! Limits how many chunks of one upload are in flight, by the delay that they cause. Chunks that
//! queue up on a slow link would be sent again, and each one's timeout includes its wait.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::Semaphore;

const CHUNKS_MAX: usize = 8;
/// Well below a tick, after which replicas retransmit.
const QUEUEING_DELAY_MAX: Duration = Duration::from_millis(30);

pub struct ChunkWindow {
    free: Semaphore,
    size: Cell<usize>,
    lowest_latency: Cell<Duration>,
}

impl ChunkWindow {
    pub fn new() -> Self {
        Self {
            free: Semaphore::new(1),
            size: Cell::new(1),
            lowest_latency: Cell::new(Duration::MAX),
        }
    }

    pub async fn wait_for_room(&self) {
        self.free.acquire().await.into_iter().for_each(|permit| permit.forget());
    }

    /// The window shrinks by one if the chunk has waited in a queue, and otherwise grows by one.
    pub fn on_answered(&self, latency: Duration) {
        self.lowest_latency.update(|lowest| lowest.min(latency));
        let (old, delay) = (self.size.get(), latency - self.lowest_latency.get());
        let new = if delay > QUEUEING_DELAY_MAX { old - 1 } else { old + 1 }.clamp(1, CHUNKS_MAX);
        self.size.set(new);
        self.free.add_permits(1 + new - old);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_chunks_in_flight_follow_the_queueing_delay() {
        let (window, mut in_flight) = (ChunkWindow::new(), 0);
        let mut after_answers = |count, millis| {
            for _ in 0..count {
                while window.wait_for_room().now_or_never().is_some() {
                    in_flight += 1;
                }
                window.on_answered(Duration::from_millis(millis));
                in_flight -= 1;
            }
            in_flight + window.free.available_permits()
        };
        let sizes = [(2, 200), (30, 220), (3, 240), (30, 240)];
        assert_eq!(sizes.map(|(count, millis)| after_answers(count, millis)), [3, 8, 5, 1]);
    }
}
