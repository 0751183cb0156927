//! How a request reaches the service, and waits there for a lock.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use troika_operations::kv;
use troika_operations::site::{self, Answer, CHUNK_BYTES};
use troika_operations::txn::{
    Begin, Cause, Finding, Id, Listing, Operation, Outcome, State, Subject, Work,
};
use troika_troxy::Input;
use troika_wire::Digest;
use troika_wire::codec::encode;
use troika_wire::envelope::{Credential, IdempotencyKey, Request};

use super::answers;
use crate::GatewayState;
use crate::client::{WriteWaiter, note_accepted};
use crate::problem::Problem;
use crate::reservation::Reservation;
use crate::staged::Staged;

/// Well before the site drops an idle upload.
const CHUNKS_LAST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub node: &'a Rc<GatewayState>,
    pub credential: Option<Credential>,
}

pub struct Told {
    pub id: Id,
    pub state: State,
    pub findings: Vec<Finding>,
    pub reservation: Reservation,
}

/// Work that is ready to be sent, also again. Giving its chunks up would wake its own wait.
struct Parcel {
    operation: Bytes,
    staged: Option<(Staged, Instant)>,
}

/// Aborts a transaction whose client hangs up before it has the id. Its place in a queue would
/// hold up that client's next attempt.
struct Nameless<'a>(Call<'a>, Option<Id>);

impl Call<'_> {
    pub async fn list(self) -> Result<Listing, Problem> {
        match self.ask(Operation::List, None).await?.0 {
            Outcome::Listing(listing) => Ok(listing),
            _ => Err(Problem::UNEXPECTED),
        }
    }

    /// For what never waits.
    pub async fn settle(self, operation: Operation) -> Result<Told, Problem> {
        let told = told(self.ask(operation, None).await?.0)?;
        // Any other end has been heard of with the request that met it.
        if told.state == State::Aborted(Cause::Requested) {
            self.tell_turns(&told);
        }
        Ok(told)
    }

    pub async fn check_token(self) -> Result<(), Problem> {
        match self.node.client.order(self.credential, &kv::Operation::Summarize.into()).await? {
            Answer::Kv(answer) => {
                answer.outcome.map(|_| note_accepted(self.credential)).map_err(answers::of_store)
            }
            _ => Err(Problem::UNEXPECTED),
        }
    }

    pub async fn work(self, work: Work, once: Option<IdempotencyKey>) -> Result<Told, Problem> {
        if let Subject::New(Begin { retry_of: Some(_), salt, .. }) = work.subject {
            self.node.turns.wait(self.credential.unwrap_or_default(), salt).await;
        }
        self.outwait_locks(work, once).await.inspect(|told| self.tell_turns(told))
    }

    fn tell_turns(self, &Told { id, state, .. }: &Told) {
        self.node.turns.hear(Instant::now(), self.credential.unwrap_or_default(), id, state);
    }

    async fn outwait_locks(
        self,
        mut work: Work,
        mut once: Option<IdempotencyKey>,
    ) -> Result<Told, Problem> {
        let (mut nameless, mut parcel) = (Nameless(self, None), self.pack(&work).await?);
        loop {
            let turn = match parcel.staged {
                Some(_) => Some(self.node.turn_for_chunk(parcel.operation.len()).await),
                None => None,
            };
            let (outcome, vigil) = self.ask_encoded(parcel.operation.clone(), once).await?;
            drop(turn);
            let Outcome::Blocked { id, idle_seconds } = outcome else {
                nameless.1 = None;
                return told(outcome);
            };
            if let Some(vigil) = vigil {
                vigil.wait(Instant::now() + Duration::from_secs(idle_seconds.into()) / 2).await;
            }
            if let Subject::New(_) = work.subject {
                (work.subject, nameless.1) = (Subject::Known(id), Some(id));
                // The first key now stands for the answer that it is blocked.
                once = once
                    .map(|once| IdempotencyKey { key: Digest::of("unblocked", &once.key), ..once });
                parcel = self.pack(&work).await?;
            } else if parcel.staged.as_ref().is_some_and(|(_, at)| at.elapsed() > CHUNKS_LAST) {
                parcel = self.pack(&work).await?;
            }
        }
    }

    async fn pack(self, work: &Work) -> Result<Parcel, Problem> {
        let whole = encoded(Operation::Work(work.clone()));
        if whole.len() <= CHUNK_BYTES {
            return Ok(Parcel { operation: whole, staged: None });
        }
        let mut tail = Bytes::from(encode(work));
        let (staged, chunks) = Staged::chunks_of(self.node, self.credential, &mut tail).await?;
        let operation =
            encoded(Operation::WorkStaged { blob: staged.blob.unwrap_or(0), chunks, tail });
        Ok(Parcel { operation, staged: Some((staged, Instant::now())) })
    }

    async fn ask(
        self,
        operation: Operation,
        once: Option<IdempotencyKey>,
    ) -> Result<(Outcome, Option<WriteWaiter>), Problem> {
        self.ask_encoded(encoded(operation), once).await
    }

    async fn ask_encoded(
        self,
        operation: Bytes,
        once: Option<IdempotencyKey>,
    ) -> Result<(Outcome, Option<WriteWaiter>), Problem> {
        let request =
            Request { once: once.map(Box::new), ..Request::new(self.credential, operation) };
        let voted = self.node.client.ask(Input::Request, request).await;
        match voted.answer {
            Ok(Answer::Txn(answer)) => {
                let outcome = answer.map_err(answers::of_refusal)?;
                note_accepted(self.credential);
                Ok((outcome, voted.vigil))
            }
            Err(problem) => Err(problem),
            Ok(_) => Err(Problem::UNEXPECTED),
        }
    }
}

fn encoded(operation: Operation) -> Bytes {
    encode(&site::Operation::from(operation)).into()
}

fn told(outcome: Outcome) -> Result<Told, Problem> {
    let Outcome::Is(id, state, findings) = outcome else { return Err(Problem::UNEXPECTED) };
    Ok(Told { id, state, findings, reservation: Reservation::default() })
}

impl Drop for Nameless<'_> {
    fn drop(&mut self) {
        if let Self(call, Some(id)) = *self {
            call.node.client.order_and_forget(call.credential, &Operation::Desert(id).into());
        }
    }
}
