//! Orders data that is too long for one operation, chunk by chunk.

use bytes::Bytes;
use troika_operations::Response;
use troika_operations::blobs::{BlobId, BlobOperation, BlobPurpose, CHUNK_BYTES, Payload};

use super::Caller;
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
        let (client, purpose) = (&self.caller.node.client, self.purpose);
        let _permit = client.acquire_chunk_permit(chunk.len()).await;
        let stage = BlobOperation::Stage { purpose, blob: self.blob, chunk };
        let Response::Staged(blob) = self.caller.order(stage).await? else {
            return Err(Problem::UNEXPECTED);
        };
        self.blob = Some(blob);
        Ok(())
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
