//! One client's state machine for a transaction or an ordinary request.

use rand::RngExt;
use troika_operations::kv::{self, KvStepResult, Revision};
use troika_operations::txn::{
    self, AfterSteps, TxnAge, TxnId, TxnOutcome, TxnRequest, TxnState, TxnStep, TxnStepResult,
    TxnTarget,
};
use troika_operations::{Operation, Response};
use troika_wire::Digest;
use troika_wire::envelope::IdempotencyKey;

use super::plan::{self, PlannedRequest, TxnPlan};
use crate::Rng;
use crate::checkers::ObservedTxn;

pub struct ClientTxn {
    pub record: ObservedTxn,
    request: Request,
    plan: TxnPlan,
    /// The idempotency key, which is the same for every attempt of one request.
    key: Digest,
}

enum Request {
    Ordinary(Vec<TxnStep>, Option<TxnAge>),
    Work(TxnRequest),
    /// Carries the steps of a commit whose reply was lost, because that commit may have succeeded.
    Abort(TxnId, Vec<TxnStep>),
}

pub enum TxnProgress {
    Running,
    Blocked,
    Committed(Revision),
    /// Carries the transaction's id if it should be retried.
    Ended(Option<TxnId>),
}

impl ClientTxn {
    pub fn new_transaction(
        rng: &mut Rng,
        invoked: u64,
        retry_of: Option<TxnId>,
        idle_seconds: u32,
    ) -> Self {
        let (first, plan) = plan::transaction(rng, retry_of, idle_seconds);
        Self::new(rng, invoked, Request::Work(first), plan)
    }

    pub fn ordinary(rng: &mut Rng, invoked: u64, steps: Vec<TxnStep>) -> Self {
        Self::new(rng, invoked, Request::Ordinary(steps, None), TxnPlan::new())
    }

    fn new(rng: &mut Rng, invoked: u64, request: Request, plan: TxnPlan) -> Self {
        Self {
            record: ObservedTxn { invoked, ..ObservedTxn::default() },
            request,
            plan,
            key: Digest(rng.random()),
        }
    }

    pub fn operation(&self) -> (Operation, IdempotencyKey) {
        let operation = match &self.request {
            Request::Ordinary(steps, age) => Operation::Kv(plan::program(steps).into(), *age),
            Request::Work(work) => Operation::Txn(txn::TxnOperation::Run(work.clone()).into()),
            Request::Abort(id, _) => Operation::Txn(txn::TxnOperation::Abort(*id).into()),
        };
        (operation, IdempotencyKey { key: self.key, fingerprint: Digest::default() })
    }

    /// The client then resends the request, or resolves an unanswered commit by requesting an
    /// abort.
    pub fn on_timeout(&mut self, rng: &mut Rng) {
        if let Request::Work(TxnRequest {
            target: TxnTarget::Existing(id),
            steps,
            then: AfterSteps::Commit,
        }) = &self.request
            && rng.random_bool(0.5)
        {
            self.set_request(Request::Abort(*id, steps.clone()));
        }
    }

    /// Returns `None` if the response is unexpected.
    pub fn handle_response(&mut self, answer: Response) -> Option<TxnProgress> {
        match (answer, &mut self.request) {
            (Response::Kv(kv::KvResponse { revision, outcome }), Request::Ordinary(steps, age)) => {
                match outcome {
                    Err(kv::KvError::Locked(given)) => {
                        *age = Some(given);
                        Some(TxnProgress::Blocked)
                    }
                    Ok(kv::KvOutcome::Ran(effects)) if effects.len() == steps.len() => {
                        let results = steps
                            .iter()
                            .zip(effects)
                            .map(|(step, effect)| (step.clone(), step_result(step, effect)));
                        self.record.steps = results.collect();
                        Some(TxnProgress::Committed(revision))
                    }
                    _ => None,
                }
            }
            (Response::Txn(Ok(TxnOutcome::Blocked { id, .. })), Request::Work(work)) => {
                if let TxnTarget::New(_) = work.target {
                    let again = TxnRequest { target: TxnTarget::Existing(id), ..work.clone() };
                    self.set_request(Request::Work(again));
                }
                Some(TxnProgress::Blocked)
            }
            (Response::Txn(Ok(TxnOutcome::Status(id, state, results))), _) => {
                self.advance(id, state, results)
            }
            _ => None,
        }
    }

    fn advance(
        &mut self,
        id: TxnId,
        state: TxnState,
        results: Vec<TxnStepResult>,
    ) -> Option<TxnProgress> {
        match (state, &self.request) {
            (TxnState::Aborted(cause), _) => {
                Some(TxnProgress::Ended(cause.is_retryable().then_some(id)))
            }
            (
                TxnState::Committed(revision),
                Request::Abort(_, puts)
                | Request::Work(TxnRequest { steps: puts, then: AfterSteps::Commit, .. }),
            ) => {
                self.record
                    .steps
                    .extend(puts.iter().map(|put| (put.clone(), TxnStepResult::Written)));
                Some(TxnProgress::Committed(revision))
            }
            (TxnState::Open | TxnState::Prepared, Request::Work(work))
                if results.len() == work.steps.len() && work.then != AfterSteps::Commit =>
            {
                self.record.steps.extend(work.steps.iter().cloned().zip(results));
                match self.plan.pop_front() {
                    None => return Some(TxnProgress::Ended(None)),
                    Some(PlannedRequest::Abort) => self.set_request(Request::Abort(id, Vec::new())),
                    Some(PlannedRequest::Work(steps, then)) => {
                        self.set_request(Request::Work(TxnRequest {
                            target: TxnTarget::Existing(id),
                            steps,
                            then,
                        }))
                    }
                }
                Some(TxnProgress::Running)
            }
            _ => None,
        }
    }

    fn set_request(&mut self, request: Request) {
        (self.request, self.key) = (request, Digest::of("next", &self.key));
    }
}

fn step_result(step: &TxnStep, effect: KvStepResult) -> TxnStepResult {
    match (step, effect) {
        (TxnStep::Range { .. }, KvStepResult::Accessed { found, .. }) => {
            let entries = found.items.into_iter().map(|item| (item.key, item.value)).collect();
            TxnStepResult::Page { entries, after: None }
        }
        _ => TxnStepResult::Written,
    }
}
