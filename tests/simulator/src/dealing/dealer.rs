//! One client's way through a transaction, or through an ordinary request.

use rand::RngExt;
use troika_operations::kv::{self, Effect, Revision};
use troika_operations::site;
use troika_operations::txn::{self, Age, Finding, Id, Outcome, State, Step, Subject, Then, Work};
use troika_wire::Digest;
use troika_wire::envelope::IdempotencyKey;

use super::plan::{self, Move, Plan};
use crate::Rng;
use crate::checkers::Deal;

pub struct Dealer {
    pub deal: Deal,
    request: Request,
    plan: Plan,
    /// The same for each attempt at one request.
    key: Digest,
}

enum Request {
    Ordinary(Vec<Step>, Option<Age>),
    Work(Work),
    /// With the steps of a commit whose answer was lost, which may have come first.
    Abort(Id, Vec<Step>),
}

pub enum Progress {
    GoesOn,
    IsBlocked,
    Committed(Revision),
    /// With the id, if it is worth a retry.
    Ended(Option<Id>),
}

impl Dealer {
    pub fn of_transaction(
        rng: &mut Rng,
        invoked: u64,
        retry_of: Option<Id>,
        idle_seconds: u32,
    ) -> Self {
        let (first, plan) = plan::transaction(rng, retry_of, idle_seconds);
        Self::new(rng, invoked, Request::Work(first), plan)
    }

    pub fn ordinary(rng: &mut Rng, invoked: u64, steps: Vec<Step>) -> Self {
        Self::new(rng, invoked, Request::Ordinary(steps, None), Plan::new())
    }

    fn new(rng: &mut Rng, invoked: u64, request: Request, plan: Plan) -> Self {
        Self { deal: Deal { invoked, ..Deal::default() }, request, plan, key: Digest(rng.random()) }
    }

    pub fn operation(&self) -> (site::Operation, IdempotencyKey) {
        let operation = match &self.request {
            Request::Ordinary(steps, None) => plan::program(steps).into(),
            Request::Ordinary(steps, Some(age)) => {
                site::Operation::KvAgain(*age, plan::program(steps).into())
            }
            Request::Work(work) => txn::Operation::Work(work.clone()).into(),
            Request::Abort(id, _) => txn::Operation::Abort(*id).into(),
        };
        (operation, IdempotencyKey { key: self.key, fingerprint: Digest::default() })
    }

    /// It sends the request again, or settles a commit by asking for an abort.
    pub fn lose_answer(&mut self, rng: &mut Rng) {
        if let Request::Work(Work { subject: Subject::Known(id), steps, then: Then::Commit }) =
            &self.request
            && rng.random_bool(0.5)
        {
            self.ask(Request::Abort(*id, steps.clone()));
        }
    }

    /// Nothing if the answer makes no sense.
    pub fn hear(&mut self, answer: site::Answer) -> Option<Progress> {
        match (answer, &mut self.request) {
            (site::Answer::Kv(kv::Answer { revision, outcome }), Request::Ordinary(steps, age)) => {
                match outcome {
                    Err(kv::Refusal::Locked(given)) => {
                        *age = Some(given);
                        Some(Progress::IsBlocked)
                    }
                    Ok(kv::Outcome::Ran(effects)) if effects.len() == steps.len() => {
                        let findings = steps
                            .iter()
                            .zip(effects)
                            .map(|(step, effect)| (step.clone(), finding(step, effect)));
                        self.deal.steps = findings.collect();
                        Some(Progress::Committed(revision))
                    }
                    _ => None,
                }
            }
            (site::Answer::Txn(Ok(Outcome::Blocked { id, .. })), Request::Work(work)) => {
                if let Subject::New(_) = work.subject {
                    let again = Work { subject: Subject::Known(id), ..work.clone() };
                    self.ask(Request::Work(again));
                }
                Some(Progress::IsBlocked)
            }
            (site::Answer::Txn(Ok(Outcome::Is(id, state, findings))), _) => {
                self.move_on(id, state, findings)
            }
            _ => None,
        }
    }

    fn move_on(&mut self, id: Id, state: State, findings: Vec<Finding>) -> Option<Progress> {
        match (state, &self.request) {
            (State::Aborted(cause), _) => {
                Some(Progress::Ended(cause.is_worth_a_retry().then_some(id)))
            }
            (
                State::Committed(revision),
                Request::Abort(_, puts)
                | Request::Work(Work { steps: puts, then: Then::Commit, .. }),
            ) => {
                self.deal.steps.extend(puts.iter().map(|put| (put.clone(), Finding::Written)));
                Some(Progress::Committed(revision))
            }
            (State::Open | State::Prepared, Request::Work(work))
                if findings.len() == work.steps.len() && work.then != Then::Commit =>
            {
                self.deal.steps.extend(work.steps.iter().cloned().zip(findings));
                match self.plan.pop_front() {
                    None => return Some(Progress::Ended(None)),
                    Some(Move::Abort) => self.ask(Request::Abort(id, Vec::new())),
                    Some(Move::Work(steps, then)) => {
                        self.ask(Request::Work(Work { subject: Subject::Known(id), steps, then }))
                    }
                }
                Some(Progress::GoesOn)
            }
            _ => None,
        }
    }

    fn ask(&mut self, request: Request) {
        (self.request, self.key) = (request, Digest::of("next", &self.key));
    }
}

fn finding(step: &Step, effect: Effect) -> Finding {
    match (step, effect) {
        (Step::Range { .. }, Effect::Accessed { found, .. }) => {
            let entries = found.items.into_iter().map(|item| (item.key, item.value)).collect();
            Finding::Page { entries, after: None }
        }
        _ => Finding::Written,
    }
}
