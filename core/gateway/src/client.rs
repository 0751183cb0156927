//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::oneshot;
use troika_runtime::Mailbox;
use troika_troxy::{Input, Status, Ticket, Unavailable};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};
use troika_wire::site::{Answer, Operation};

use crate::response::Problem;

pub struct Client {
    troxy: Mailbox<Input>,
    waiting: RefCell<HashMap<Ticket, oneshot::Sender<Result<Reply, Unavailable>>>>,
    next_ticket: Cell<Ticket>,
    pub status: Cell<Option<Status>>,
}

impl Client {
    pub fn new(troxy: Mailbox<Input>) -> Self {
        Self {
            troxy,
            waiting: RefCell::default(),
            next_ticket: Cell::new(0),
            status: Cell::new(None),
        }
    }

    pub fn deliver(&self, ticket: Ticket, answer: Result<Reply, Unavailable>) {
        if let Some(caller) = self.waiting.borrow_mut().remove(&ticket) {
            caller.send(answer).ok();
        }
    }

    pub(crate) async fn call(
        &self,
        credential: Option<Credential>,
        operation: &Operation,
    ) -> Result<Answer, Problem> {
        let (answer, _) = self.call_encoded(credential, encode(operation).into()).await?;
        Ok(answer)
    }

    /// Also returns the operation that continues the answer.
    pub(crate) async fn call_encoded(
        &self,
        credential: Option<Credential>,
        operation: Bytes,
    ) -> Result<(Answer, Option<Bytes>), Problem> {
        let (caller, answered) = oneshot::channel();
        let ticket = self.submit(Request { credential, operation });
        self.waiting.borrow_mut().insert(ticket, caller);
        let reply = answered.await.unwrap_or(Err(Unavailable::NoQuorum))?;
        match (decode(&reply.body).map_err(|_| Problem::UNEXPECTED)?, reply.continuation) {
            (Answer::Refused(refusal), _) => Err(refusal.into()),
            (answer, None) => Ok((answer, None)),
            (answer, Some(Continuation::AtOnce(next))) => Ok((answer, Some(next))),
            (_, Some(Continuation::WhenWritten(_))) => Err(Problem::UNEXPECTED),
        }
    }

    /// Nobody waits for the answer unless the ticket is registered.
    pub(crate) fn submit(&self, request: Request) -> Ticket {
        let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
        self.troxy.post(Input::Request(ticket, request));
        self.troxy.gauge().ring();
        ticket
    }
}
