//! Sends from a task of its own, because nothing polls a body whose client does not read, and
//! what waits for that client must be given up.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;
use troika_https::budget;

use super::failure::{Code, Failure};

pub const SLICE_BYTES: usize = 128 * 1024;
/// Clients take this code as a reason to resume where they were.
const STOPPED_READING: Failure =
    Failure::new(Code::Unavailable, "troika: cancelled, as the client has stopped reading");

#[derive(Clone)]
pub struct Outbox {
    slices: mpsc::Sender<Bytes>,
    patience: Duration,
}

impl Outbox {
    /// Returns what `fill` sends, and then its failure.
    pub fn open<F: Future<Output = Result<(), Failure>> + 'static>(
        patience: Duration,
        fill: impl FnOnce(Self) -> F,
    ) -> LocalBoxStream<'static, Result<Bytes, Failure>> {
        let (slices, mut sent) = mpsc::channel(1);
        let ending = budget::spawn(fill(Self { slices, patience }));
        let ending = stream::once(ending.map(|ending| ending.ok()??.err().map(Err)));
        let sent = stream::poll_fn(move |context| sent.poll_recv(context));
        sent.map(Ok).chain(ending.filter_map(std::future::ready)).boxed_local()
    }

    /// A piece is encoded only when the client has room for it.
    pub async fn send(&self, pieces: impl Iterator<Item = Vec<u8>>) -> Result<(), Failure> {
        let mut pieces = pieces.peekable();
        while let Some(mut slice) = pieces.next() {
            while let Some(next) = pieces.next_if(|next| slice.len() + next.len() <= SLICE_BYTES) {
                slice.extend(next);
            }
            // Copies, so that a slice which waits does not keep a long piece.
            for part in slice.chunks(SLICE_BYTES).map(Bytes::copy_from_slice) {
                self.slices.send_timeout(part, self.patience).await.or(Err(STOPPED_READING))?;
            }
        }
        Ok(())
    }

    pub async fn closed(&self) {
        self.slices.closed().await;
    }
}
