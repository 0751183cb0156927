//! Submits a request to the transaction service, and retries it while it is blocked by a lock.

use std::time::Duration;

use tokio::time::Instant;
use troika_operations::blobs::StagedValue;
use troika_operations::txn::{
    AbortReason, TxnId, TxnListing, TxnOperation, TxnOptions, TxnOutcome, TxnRequest, TxnState,
    TxnStepResult, TxnTarget,
};
use troika_operations::{ClientOperation, Response};
use troika_wire::Digest;
use troika_wire::codec::encode;
use troika_wire::envelope::IdempotencyKey;

use super::{RetryThrottle, responses};
use crate::http::reservation::Reservation;
use crate::http::{Problem, Result};
use crate::node::Caller;
use crate::node::locks::{LockingRequest, order_until_unblocked};

#[derive(Clone, Copy)]
pub struct TxnCall<'a> {
    pub caller: &'a Caller,
    pub throttle: &'a RetryThrottle,
}

pub struct TxnReply {
    pub id: TxnId,
    pub state: TxnState,
    pub results: Vec<TxnStepResult>,
    pub reservation: Reservation,
}

struct PendingRequest<'a> {
    call: TxnCall<'a>,
    request: TxnRequest,
    idempotency_key: Option<IdempotencyKey>,
    /// A transaction whose client does not have its id yet. It is aborted if the client disconnects,
    /// or it would stay in a lock's queue and block that client's next attempt.
    unannounced: Option<TxnId>,
}

impl TxnCall<'_> {
    pub async fn list(self) -> Result<TxnListing> {
        match self.send(TxnOperation::List).await? {
            TxnOutcome::Listing(listing) => Ok(listing),
            _ => Err(Problem::UNEXPECTED),
        }
    }

    /// For operations that never wait for a lock.
    pub async fn execute(self, operation: TxnOperation) -> Result<TxnReply> {
        let reply = to_reply(self.send(operation).await?)?;
        // Any other outcome was already recorded by the request that encountered it.
        if reply.state == TxnState::Aborted(AbortReason::Requested) {
            self.update_throttle(&reply);
        }
        Ok(reply)
    }

    pub async fn run(self, request: TxnRequest, key: Option<IdempotencyKey>) -> Result<TxnReply> {
        if let TxnTarget::New(TxnOptions { retry_of: Some(_), salt, .. }) = request.target {
            self.throttle.wait(self.caller.credential.unwrap_or_default(), salt).await;
        }
        let mut pending =
            PendingRequest { call: self, request, idempotency_key: key, unannounced: None };
        let voted = order_until_unblocked(self.caller, &mut pending).await?;
        let outcome = self.to_outcome(voted.answer?)?;
        pending.unannounced = None;
        to_reply(outcome).inspect(|reply| self.update_throttle(reply))
    }

    fn update_throttle(self, &TxnReply { id, state, .. }: &TxnReply) {
        let token = self.caller.credential.unwrap_or_default();
        self.throttle.record_state(Instant::now(), token, id, state);
    }

    async fn send(self, operation: TxnOperation) -> Result<TxnOutcome> {
        self.to_outcome(self.caller.order(operation).await?)
    }

    fn to_outcome(self, response: Response) -> Result<TxnOutcome> {
        let Response::Txn(response) = response else { return Err(Problem::UNEXPECTED) };
        response.map_err(responses::from_txn_error).inspect(|_| self.caller.charge_to_token())
    }
}

fn to_reply(outcome: TxnOutcome) -> Result<TxnReply> {
    let TxnOutcome::Status(id, state, results) = outcome else { return Err(Problem::UNEXPECTED) };
    Ok(TxnReply { id, state, results, reservation: Reservation::default() })
}

impl LockingRequest for PendingRequest<'_> {
    fn operation(&self, staged: Option<StagedValue>) -> ClientOperation {
        staged
            .map_or_else(|| TxnOperation::Run(self.request.clone()), TxnOperation::RunStaged)
            .into()
    }

    fn body(&self) -> Vec<u8> {
        encode(&self.request)
    }

    fn idempotency_key(&self) -> Option<IdempotencyKey> {
        self.idempotency_key
    }

    fn retry_by(&mut self, response: &Response) -> Option<Instant> {
        let &Response::Txn(Ok(TxnOutcome::Blocked { id, idle_seconds })) = response else {
            return None;
        };
        self.call.caller.charge_to_token();
        if let TxnTarget::New(_) = self.request.target {
            (self.request.target, self.unannounced) = (TxnTarget::Existing(id), Some(id));
            // The first key's stored reply is now "blocked", so derive a new key.
            if let Some(IdempotencyKey { key, .. }) = &mut self.idempotency_key {
                *key = Digest::of("unblocked", key);
            }
        }
        Some(Instant::now() + Duration::from_secs(idle_seconds.into()) / 2)
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.unannounced {
            let Caller { node, credential } = self.call.caller;
            node.client.order_and_forget(*credential, TxnOperation::Abandon(id));
        }
    }
}
