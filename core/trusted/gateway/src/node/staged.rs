//! Orders data that is too long for one operation, chunk by chunk.

use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, TryFutureExt, TryStreamExt};
use tokio::time::Instant;
use troika_operations::Response;
use troika_operations::blobs::{BlobId, BlobOperation, BlobPurpose, CHUNK_BYTES, Payload};

use super::Caller;
use super::chunk_window::ChunkWindow;
use crate::http::{Problem, Result};

/// Leaves room in the operation for a request's headers, or for the cluster config.
pub const TAIL_BYTES_MAX: usize = CHUNK_BYTES / 2;

/// Abandons its chunks when dropped, so that neither a client that disconnects nor a host that
/// repeats chunks can exhaust the cluster's upload slots.
pub struct StagedBlob {
    caller: Caller,
    purpose: BlobPurpose,
    pub blob: Option<BlobId>,
}

impl StagedBlob {
    pub fn new(caller: &Caller, purpose: BlobPurpose) -> Self {
        Self { caller: caller.clone(), purpose, blob: None }
    }

    /// Stages all but a short tail of a request. Keep the blob until the request is answered.
    pub async fn for_request(caller: &Caller, mut tail: Bytes) -> Result<(Payload, Self)> {
        let mut staged = Self::new(caller, BlobPurpose::Request);
        let (mut chunks, length) = (0, tail.len() as u64);
        while tail.len() > TAIL_BYTES_MAX {
            let mut chunk = Vec::from(tail.split_to(CHUNK_BYTES.min(tail.len())));
            chunk.resize(CHUNK_BYTES, 0);
            staged.append(chunk.into()).await?;
            chunks += 1;
        }
        Ok((Payload { blob: staged.blob, chunks, tail, length }, staged))
    }

    pub async fn append(&mut self, chunk: Bytes) -> Result<()> {
        let _permit = self.caller.node.client.acquire_chunk_permit(chunk.len()).await;
        self.blob = Some(self.stage(None, chunk).await?);
        Ok(())
    }

    /// Stages the chunks of a new blob, several at a time. The next chunk is taken only once the last
    /// has its permit, so the permits bound the memory of all that are in flight.
    pub async fn fill(&mut self, chunks: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let mut chunks = pin!(chunks);
        let Some(first) = chunks.try_next().await? else { return Ok(()) };
        self.append(first).await?;
        let (staged, mut index) = (&*self, 0);
        let client = &staged.caller.node.client;
        let window = &ChunkWindow::new();
        chunks
            .and_then(async |chunk| {
                window.wait_for_room().await;
                Ok((client.acquire_chunk_permit(chunk.len()).await, chunk))
            })
            .try_for_each_concurrent(None, |(permit, chunk)| {
                let sent = Instant::now();
                index += 1;
                staged.stage(Some(index), chunk).map_ok(move |_| {
                    window.on_answered(sent.elapsed());
                    drop(permit)
                })
            })
            .await
    }

    async fn stage(&self, index: Option<u32>, chunk: Bytes) -> Result<BlobId> {
        let stage = BlobOperation::Stage { purpose: self.purpose, blob: self.blob, index, chunk };
        match self.caller.order(stage).await? {
            Response::Staged(blob) => Ok(blob),
            _ => Err(Problem::UNEXPECTED),
        }
    }
}

impl Drop for StagedBlob {
    fn drop(&mut self) {
        if let Some(blob) = self.blob {
            let abandon = BlobOperation::Abandon { purpose: self.purpose, blob };
            self.caller.node.client.order_and_forget(None, abandon);
        }
    }
}
