//! Sends a response from a separate task. A body is not polled while its client does not read, so
//! only a task can time out and free what is waiting to be sent.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use troika_https::budget;

use super::error::{EtcdError, GrpcCode, Result};

pub const SLICE_BYTES: usize = 128 * 1024;
/// Clients take this code as a reason to resume where they were.
const STOPPED_READING: EtcdError =
    EtcdError::new(GrpcCode::Unavailable, "troika: cancelled, as the client has stopped reading");

#[derive(Clone)]
pub struct MessageWriter {
    slices: mpsc::Sender<Bytes>,
    timeout: Duration,
}

impl MessageWriter {
    /// Returns the stream of what `fill` sends, followed by its error, if any.
    pub fn open<F: Future<Output = Result<()>> + 'static>(
        timeout: Duration,
        fill: impl FnOnce(Self) -> F,
    ) -> LocalBoxStream<'static, Result<Bytes>> {
        let (slices, mut sent) = mpsc::channel(1);
        let ending = budget::spawn(fill(Self { slices, timeout }));
        let ending = stream::once(ending.map(|ending| ending.ok()??.err().map(Err)));
        let sent = stream::poll_fn(move |context| sent.poll_recv(context));
        sent.map(Ok).chain(ending.filter_map(std::future::ready)).boxed_local()
    }

    /// A chunk is encoded only when the client is ready for it.
    pub async fn send(&self, chunks: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut chunks = chunks.peekable();
        while let Some(mut slice) = chunks.next() {
            while let Some(next) = chunks.next_if(|next| slice.len() + next.len() <= SLICE_BYTES) {
                slice.extend(next);
            }
            // Copy, so that a queued slice does not keep a long chunk allocated.
            for part in slice.chunks(SLICE_BYTES).map(Bytes::copy_from_slice) {
                self.slices.send_timeout(part, self.timeout).await.or(Err(STOPPED_READING))?;
            }
        }
        Ok(())
    }

    pub async fn closed(&self) {
        self.slices.closed().await;
    }
}
