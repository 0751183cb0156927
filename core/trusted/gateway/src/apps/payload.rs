//! Stages a payload that may be too large for one operation.

use std::rc::Rc;

use bytes::Bytes;
use troika_operations::app::{AppOperation, Payload};
use troika_operations::site::{self, CHUNK_BYTES, SiteResponse};

use crate::GatewayState;
use crate::problem::Problem;
use crate::staged::StagedBlob;

/// Leaves room in the operation for the request's headers.
const TAIL_BYTES_MAX: usize = CHUNK_BYTES / 2;

/// The staged chunks are kept until the second returned value is dropped.
pub async fn stage(
    node: &Rc<GatewayState>,
    mut tail: Bytes,
) -> Result<(Payload, impl Sized), Problem> {
    let is_long = tail.len() > TAIL_BYTES_MAX;
    let permit = if is_long { Some(node.apps.staging_permits.acquire(1).await) } else { None };
    let (mut staged, mut chunks, length) = (StagedBlob::new(node), 0, tail.len() as u64);
    while tail.len() > TAIL_BYTES_MAX {
        let _permit = node.acquire_chunk_permit(CHUNK_BYTES).await;
        let mut chunk = tail.split_to(CHUNK_BYTES.min(tail.len())).to_vec();
        chunk.resize(CHUNK_BYTES, 0);
        let stage = AppOperation::Stage { blob: staged.blob, chunk: chunk.into() };
        let SiteResponse::Staged(blob) =
            node.client.order(None, &site::SiteOperation::App(stage)).await?
        else {
            return Err(Problem::UNEXPECTED);
        };
        (staged.blob, chunks) = (Some(blob), chunks + 1);
    }
    Ok((Payload { blob: staged.blob, chunks, tail, length }, (staged, permit)))
}
