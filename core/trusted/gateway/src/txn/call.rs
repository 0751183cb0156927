//! Submits a request to the transaction service, and retries it while it is blocked by a lock.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use troika_operations::kv;
use troika_operations::site::{self, CHUNK_BYTES, SiteResponse};
use troika_operations::txn::{
    AbortReason, TxnId, TxnListing, TxnOperation, TxnOptions, TxnOutcome, TxnRequest, TxnState,
    TxnStepResult, TxnTarget,
};
use troika_troxy::Input;
use troika_wire::Digest;
use troika_wire::codec::encode;
use troika_wire::envelope::{Credential, IdempotencyKey, Request};

use super::responses;
use crate::GatewayState;
use crate::client::{WriteWaiter, charge_to_token};
use crate::problem::Problem;
use crate::reservation::Reservation;
use crate::staged::StagedBlob;

/// Well before the site drops an idle upload's chunks.
const RESTAGE_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct TxnCall<'a> {
    pub node: &'a Rc<GatewayState>,
    pub credential: Option<Credential>,
}

pub struct TxnReply {
    pub id: TxnId,
    pub state: TxnState,
    pub findings: Vec<TxnStepResult>,
    pub reservation: Reservation,
}

/// Work that is ready to be sent or resent. It keeps its staged chunks, because abandoning them is
/// a write that would wake its own waiter.
struct EncodedWork {
    operation: Bytes,
    staged: Option<(StagedBlob, Instant)>,
}

/// Aborts a transaction whose client disconnects before it has received the id. Otherwise the
/// transaction would stay in a lock's queue and block that client's next attempt.
struct AbortGuard<'a>(TxnCall<'a>, Option<TxnId>);

impl TxnCall<'_> {
    pub async fn list(self) -> Result<TxnListing, Problem> {
        match self.send(TxnOperation::List, None).await?.0 {
            TxnOutcome::Listing(listing) => Ok(listing),
            _ => Err(Problem::UNEXPECTED),
        }
    }

    /// For operations that never wait for a lock.
    pub async fn execute(self, operation: TxnOperation) -> Result<TxnReply, Problem> {
        let reply = to_reply(self.send(operation, None).await?.0)?;
        // Any other outcome was already recorded by the request that encountered it.
        if reply.state == TxnState::Aborted(AbortReason::Requested) {
            self.update_throttle(&reply);
        }
        Ok(reply)
    }

    pub async fn check_token(self) -> Result<(), Problem> {
        match self.node.client.order(self.credential, &kv::KvOperation::Summarize.into()).await? {
            SiteResponse::Kv(answer) => answer
                .outcome
                .map(|_| charge_to_token(self.credential))
                .map_err(responses::from_kv_error),
            _ => Err(Problem::UNEXPECTED),
        }
    }

    pub async fn work(
        self,
        work: TxnRequest,
        idempotency_key: Option<IdempotencyKey>,
    ) -> Result<TxnReply, Problem> {
        if let TxnTarget::New(TxnOptions { retry_of: Some(_), salt, .. }) = work.target {
            self.node.retry_throttle.wait(self.credential.unwrap_or_default(), salt).await;
        }
        self.run_until_unblocked(work, idempotency_key)
            .await
            .inspect(|reply| self.update_throttle(reply))
    }

    fn update_throttle(self, &TxnReply { id, state, .. }: &TxnReply) {
        self.node.retry_throttle.record_state(
            Instant::now(),
            self.credential.unwrap_or_default(),
            id,
            state,
        );
    }

    async fn run_until_unblocked(
        self,
        mut work: TxnRequest,
        mut idempotency_key: Option<IdempotencyKey>,
    ) -> Result<TxnReply, Problem> {
        let (mut abort_guard, mut encoded_work) =
            (AbortGuard(self, None), self.encode_work(&work).await?);
        loop {
            let permit = match encoded_work.staged {
                Some(_) => Some(self.node.acquire_chunk_permit(encoded_work.operation.len()).await),
                None => None,
            };
            let (outcome, waiter) =
                self.send_encoded(encoded_work.operation.clone(), idempotency_key).await?;
            drop(permit);
            let TxnOutcome::Blocked { id, idle_seconds } = outcome else {
                abort_guard.1 = None;
                return to_reply(outcome);
            };
            if let Some(waiter) = waiter {
                waiter.wait(Instant::now() + Duration::from_secs(idle_seconds.into()) / 2).await;
            }
            if let TxnTarget::New(_) = work.target {
                (work.target, abort_guard.1) = (TxnTarget::Existing(id), Some(id));
                // The first key's stored reply is now "blocked", so derive a new key.
                idempotency_key = idempotency_key.map(|idempotency_key| IdempotencyKey {
                    key: Digest::of("unblocked", &idempotency_key.key),
                    ..idempotency_key
                });
                encoded_work = self.encode_work(&work).await?;
            } else if encoded_work
                .staged
                .as_ref()
                .is_some_and(|(_, at)| at.elapsed() > RESTAGE_AFTER)
            {
                encoded_work = self.encode_work(&work).await?;
            }
        }
    }

    async fn encode_work(self, work: &TxnRequest) -> Result<EncodedWork, Problem> {
        let whole = encoded(TxnOperation::Run(work.clone()));
        if whole.len() <= CHUNK_BYTES {
            return Ok(EncodedWork { operation: whole, staged: None });
        }
        let mut tail = Bytes::from(encode(work));
        let (staged, chunks) =
            StagedBlob::stage_chunks(self.node, self.credential, &mut tail).await?;
        let operation =
            encoded(TxnOperation::RunStaged { blob: staged.blob.unwrap_or(0), chunks, tail });
        Ok(EncodedWork { operation, staged: Some((staged, Instant::now())) })
    }

    async fn send(
        self,
        operation: TxnOperation,
        idempotency_key: Option<IdempotencyKey>,
    ) -> Result<(TxnOutcome, Option<WriteWaiter>), Problem> {
        self.send_encoded(encoded(operation), idempotency_key).await
    }

    async fn send_encoded(
        self,
        operation: Bytes,
        idempotency_key: Option<IdempotencyKey>,
    ) -> Result<(TxnOutcome, Option<WriteWaiter>), Problem> {
        let request = Request {
            idempotency_key: idempotency_key.map(Box::new),
            ..Request::new(self.credential, operation)
        };
        let voted = self.node.client.request(Input::Request, request).await;
        match voted.answer {
            Ok(SiteResponse::Txn(answer)) => {
                let outcome = answer.map_err(responses::from_txn_error)?;
                charge_to_token(self.credential);
                Ok((outcome, voted.waiter))
            }
            Err(problem) => Err(problem),
            Ok(_) => Err(Problem::UNEXPECTED),
        }
    }
}

fn encoded(operation: TxnOperation) -> Bytes {
    encode(&site::SiteOperation::from(operation)).into()
}

fn to_reply(outcome: TxnOutcome) -> Result<TxnReply, Problem> {
    let TxnOutcome::Status(id, state, findings) = outcome else { return Err(Problem::UNEXPECTED) };
    Ok(TxnReply { id, state, findings, reservation: Reservation::default() })
}

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        if let Self(call, Some(id)) = *self {
            call.node.client.order_and_forget(call.credential, &TxnOperation::Abandon(id).into());
        }
    }
}
