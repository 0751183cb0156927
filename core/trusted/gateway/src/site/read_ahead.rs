//! Fetches a download's next chunks early, while its client keeps up and memory is spare.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use troika_https::budget;
use troika_operations::blobs::CHUNK_BYTES;

use crate::http::response::ChunkStream;
use crate::http::{Problem, Result};

const CHUNKS_AHEAD: usize = 8;
/// A client that needs longer for a chunk gains little, and would hold the memory for long.
const FAST_CLIENT_WAIT: Duration = Duration::from_millis(10);

pub fn read_ahead<Fetch: Future<Output = Result<Bytes>> + 'static>(
    fetches: impl Iterator<Item = Fetch> + 'static,
) -> ChunkStream {
    let start = (fetches, VecDeque::new(), None::<Instant>);
    let chunks = stream::unfold(start, async |(mut fetches, mut started, handed_over)| {
        // Those that start together share a batch.
        if started.len() <= CHUNKS_AHEAD / 2
            && handed_over.is_some_and(|time| time.elapsed() < FAST_CLIENT_WAIT)
            && budget::has_spare(4 * CHUNKS_AHEAD * CHUNK_BYTES)
        {
            // In tasks, so that none keeps its permit while the client does not read.
            started.extend(fetches.by_ref().take(CHUNKS_AHEAD / 2).map(budget::spawn));
        }
        let chunk = match started.pop_front() {
            Some(task) => task.await.ok().flatten().unwrap_or(Err(Problem::UNEXPECTED)),
            None => fetches.next()?.await,
        };
        Some((chunk, (fetches, started, Some(Instant::now()))))
    });
    chunks.boxed_local()
}
