//! Bytes that may be too many for one operation.

use std::rc::Rc;

use bytes::Bytes;
use troika_operations::app::{Operation, Payload};
use troika_operations::site::{self, Answer, CHUNK_BYTES};

use crate::GatewayState;
use crate::problem::Problem;
use crate::staged::Staged;

/// The rest of an operation holds a request's head.
const TAIL_BYTES_MAX: usize = CHUNK_BYTES / 2;

/// The chunks last until the second is dropped.
pub async fn stage(
    node: &Rc<GatewayState>,
    mut tail: Bytes,
) -> Result<(Payload, impl Sized), Problem> {
    let is_long = tail.len() > TAIL_BYTES_MAX;
    let turn = if is_long { Some(node.apps.staging.acquire(1).await) } else { None };
    let (mut staged, mut chunks, length) = (Staged::new(node), 0, tail.len() as u64);
    while tail.len() > TAIL_BYTES_MAX {
        let _turn = node.turn_for_chunk(CHUNK_BYTES).await;
        let mut chunk = tail.split_to(CHUNK_BYTES.min(tail.len())).to_vec();
        chunk.resize(CHUNK_BYTES, 0);
        let stage = Operation::Stage { blob: staged.blob, chunk: chunk.into() };
        let Answer::Staged(blob) = node.client.order(None, &site::Operation::App(stage)).await?
        else {
            return Err(Problem::UNEXPECTED);
        };
        (staged.blob, chunks) = (Some(blob), chunks + 1);
    }
    Ok((Payload { blob: staged.blob, chunks, tail, length }, (staged, turn)))
}
