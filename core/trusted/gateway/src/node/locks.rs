//! Orders a request on keys, and orders it again whenever the lock that blocked it may be free.

use std::time::Duration;

use tokio::time::Instant;
use troika_operations::blobs::{CHUNK_BYTES, StagedValue};
use troika_operations::{ClientOperation, Response};
use troika_wire::Digest;
use troika_wire::envelope::IdempotencyKey;

use super::Caller;
use super::client::VotedReply;
use super::staged::StagedBlob;
use crate::http::Result;

/// Well before the replicas drop an idle upload's chunks.
const RESTAGE_AFTER: Duration = Duration::from_secs(60);

/// A request that may be too long for one operation, and may meet a transaction's lock.
pub trait LockingRequest {
    /// With `staged`, the operation refers to that instead of containing [`Self::body`].
    fn operation(&self, staged: Option<StagedValue>) -> ClientOperation;

    fn body(&self) -> Vec<u8>;

    fn idempotency_key(&self) -> Option<IdempotencyKey> {
        None
    }

    /// If the response says that the request is blocked, prepares the next attempt and returns how
    /// long to wait for the lock before it.
    fn retry_by(&mut self, response: &Response) -> Option<Instant>;
}

pub async fn order_until_unblocked(
    caller: &Caller,
    request: &mut impl LockingRequest,
) -> Result<VotedReply> {
    // The chunks are kept between attempts, because abandoning them would wake the waiter.
    let mut staged = None;
    let client = &caller.node.client;
    loop {
        let (mut operation, mut permit) = (request.operation(None), None);
        if operation.size_bytes() > CHUNK_BYTES {
            let value = Box::pin(stage(caller, request.body(), &mut staged)).await?;
            operation = request.operation(Some(value));
            permit = Some(client.acquire_chunk_permit(operation.size_bytes()).await);
        }
        let mut voted =
            client.order_with_key(caller.credential, operation, request.idempotency_key()).await;
        drop(permit);
        let until = voted.answer.as_ref().ok().and_then(|answer| request.retry_by(answer));
        let Some(until) = until else { return Ok(voted) };
        if let Some(waiter) = voted.waiter.take() {
            Box::pin(waiter.wait(until)).await;
        }
    }
}

struct StagedBody {
    digest: Digest,
    since: Instant,
    value: StagedValue,
    _chunks: StagedBlob,
}

async fn stage(
    caller: &Caller,
    body: Vec<u8>,
    earlier: &mut Option<Box<StagedBody>>,
) -> Result<StagedValue> {
    let digest = Digest::of_bytes(&body);
    let recent = earlier.as_ref().filter(|it| it.since.elapsed() < RESTAGE_AFTER);
    if let Some(same) = recent.filter(|it| it.digest == digest) {
        return Ok(same.value.clone());
    }
    let (payload, _chunks) = StagedBlob::for_request(caller, body.into()).await?;
    let staged = StagedBody { digest, since: Instant::now(), value: payload.into(), _chunks };
    Ok(earlier.insert(Box::new(staged)).value.clone())
}
