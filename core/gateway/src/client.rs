//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::oneshot;
use troika_runtime::Mailbox;
use troika_troxy::{Input, Status, Ticket, Unavailable};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Once, Reply, Request};
use troika_wire::health::Health;
use troika_wire::site::{Answer, Operation};

use crate::response::Problem;

#[derive(Clone, Copy)]
pub(crate) struct Writer {
    pub credential: Credential,
    pub once: Option<Once>,
}

pub struct Client {
    troxy: Mailbox<Input>,
    waiting: RefCell<HashMap<Ticket, oneshot::Sender<Result<Reply, Unavailable>>>>,
    next_ticket: Cell<Ticket>,
    pub status: Cell<Option<Status>>,
    pub health: RefCell<Health>,
    pub disk_error: RefCell<Option<String>>,
}

impl Client {
    pub fn new(troxy: Mailbox<Input>) -> Self {
        Self {
            troxy,
            waiting: RefCell::default(),
            next_ticket: Cell::new(0),
            status: Cell::new(None),
            health: RefCell::default(),
            disk_error: RefCell::default(),
        }
    }

    pub fn deliver(&self, ticket: Ticket, answer: Result<Reply, Unavailable>) {
        if let Some(caller) = self.waiting.borrow_mut().remove(&ticket) {
            caller.send(answer).ok();
        }
    }

    pub(crate) async fn call(
        &self,
        writer: Writer,
        operation: &Operation,
    ) -> Result<Answer, Problem> {
        let Writer { credential, once } = writer;
        let request = Request {
            once: once.map(Box::new),
            ..Request::new(Some(credential), encode(operation))
        };
        self.request(request).await.map(|(answer, _)| answer)
    }

    /// Also returns the operation that continues the answer.
    pub(crate) async fn read(
        &self,
        operation: impl Into<Bytes>,
    ) -> Result<(Answer, Option<Bytes>), Problem> {
        self.request(Request::new(None, operation)).await
    }

    async fn request(&self, request: Request) -> Result<(Answer, Option<Bytes>), Problem> {
        let (caller, answered) = oneshot::channel();
        let ticket = self.submit(request);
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
