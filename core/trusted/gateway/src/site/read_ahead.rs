//! Fetches a download's next chunks early, while its client keeps up and memory is spare.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::task::JoinHandle;
use troika_https::budget;
use troika_operations::blobs::CHUNK_BYTES;

use crate::http::response::ChunkStream;
use crate::http::{Problem, Result};

/// Chunks that start together share a batch. At most two such groups are ahead of the client.
const GROUP_CHUNKS: usize = 4;
const SPARE_BYTES_MIN: usize = 8 * GROUP_CHUNKS * CHUNK_BYTES;
/// A client that needs longer for a chunk gains little, and would hold the memory for long.
const FAST_CLIENT_WAIT: Duration = Duration::from_millis(20);
/// Buffers take the first chunks at once, even if the client reads nothing.
const FAST_CHUNKS_MIN: u32 = 4;

struct ReadAhead<Fetches> {
    fetches: Fetches,
    started: VecDeque<JoinHandle<Option<Result<Bytes>>>>,
    handed_over: Option<Instant>,
    /// How many chunks in a row the client has taken quickly.
    fast_chunks: u32,
}

pub fn read_ahead<Fetch: Future<Output = Result<Bytes>> + 'static>(
    fetches: impl Iterator<Item = Fetch> + 'static,
) -> ChunkStream {
    let start = ReadAhead { fetches, started: VecDeque::new(), handed_over: None, fast_chunks: 0 };
    stream::unfold(start, async |mut state| Some((state.next().await?, state))).boxed_local()
}

impl<Fetches: Iterator<Item: Future<Output = Result<Bytes>> + 'static>> ReadAhead<Fetches> {
    async fn next(&mut self) -> Option<Result<Bytes>> {
        let was_fast = self.handed_over.is_some_and(|time| time.elapsed() < FAST_CLIENT_WAIT);
        self.fast_chunks = if was_fast { self.fast_chunks + 1 } else { 0 };
        if self.fast_chunks >= FAST_CHUNKS_MIN
            && self.started.len() <= GROUP_CHUNKS
            && budget::has_spare(SPARE_BYTES_MIN)
        {
            for fetch in self.fetches.by_ref().take(GROUP_CHUNKS) {
                let reserved = budget::reserve(CHUNK_BYTES);
                // In a task, so that it does not keep its permit while the client does not read.
                self.started.push_back(budget::spawn(fetch.inspect(|_| drop(reserved))));
            }
        }
        let chunk = match self.started.front_mut() {
            Some(task) => task.await.ok().flatten().unwrap_or(Err(Problem::UNEXPECTED)),
            None => self.fetches.next()?.await,
        };
        self.started.pop_front();
        self.handed_over = Some(Instant::now());
        Some(chunk)
    }
}

impl<Fetches> Drop for ReadAhead<Fetches> {
    fn drop(&mut self) {
        self.started.iter().for_each(JoinHandle::abort);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use tokio::task::{LocalSet, yield_now};
    use tokio::time::sleep;

    use super::*;

    /// Takes chunks until some are being fetched ahead, and leaves. Returns whether that happened.
    async fn reads_ahead(chunks_max: u8, wait: impl AsyncFn()) -> bool {
        let (begun, fetched) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
        let counters = (begun.clone(), fetched.clone());
        let mut chunks = read_ahead((0..=u8::MAX).map(move |index| {
            counters.0.update(|count| count + 1);
            let fetched = counters.1.clone();
            sleep(Duration::from_millis(1)).map(move |()| {
                fetched.update(|count| count + 1);
                Ok(vec![index].into())
            })
        }));
        for index in 0..chunks_max {
            wait().await;
            assert_eq!(chunks.next().await.unwrap().ok().unwrap()[..], [index]);
            assert!(begun.get() <= usize::from(index) + 2 * GROUP_CHUNKS);
            let when_dropped: usize = fetched.get();
            if begun.get() > when_dropped {
                drop(chunks);
                sleep(Duration::from_millis(10)).await;
                assert_eq!(fetched.get(), when_dropped);
                return true;
            }
        }
        false
    }

    #[tokio::test]
    async fn it_reads_ahead_only_for_a_fast_client_and_stops_when_that_leaves() {
        let test = async {
            assert!(reads_ahead(200, yield_now).await);
            assert!(!reads_ahead(10, || sleep(FAST_CLIENT_WAIT)).await);
        };
        LocalSet::new().run_until(test).await;
    }
}
