//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::oneshot;
use troika_runtime::Mailbox;
use troika_troxy::{Input, Ticket, Unavailable};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};
use troika_wire::site::{Answer, Operation};

use crate::problem::Problem;

type Delivery = (Result<Reply, Unavailable>, Via);

pub struct Client {
    troxy: Mailbox<Input>,
    waiting: RefCell<HashMap<Ticket, oneshot::Sender<Delivery>>>,
    next_ticket: Cell<Ticket>,
}

pub struct Voted {
    pub answer: Result<Answer, Problem>,
    pub via: Via,
    /// The operation that continues the answer.
    pub next: Option<Bytes>,
}

impl Client {
    pub fn new(troxy: Mailbox<Input>) -> Self {
        Self { troxy, waiting: RefCell::default(), next_ticket: Cell::new(0) }
    }

    pub fn deliver(&self, ticket: Ticket, answer: Result<Reply, Unavailable>, via: Via) {
        if let Some(caller) = self.waiting.borrow_mut().remove(&ticket) {
            caller.send((answer, via)).ok();
        }
    }

    pub async fn order(
        &self,
        credential: Option<Credential>,
        operation: &Operation,
    ) -> Result<Answer, Problem> {
        self.ask(Input::Request, Request::new(credential, encode(operation))).await.answer
    }

    /// From the cache if it can be.
    pub async fn read(&self, credential: Option<Credential>, operation: &Operation) -> Voted {
        self.ask(Input::Read, Request::new(credential, encode(operation))).await
    }

    pub async fn ask(&self, input: fn(Ticket, Request) -> Input, request: Request) -> Voted {
        let ((caller, answered), ticket) = (oneshot::channel(), self.new_ticket());
        self.waiting.borrow_mut().insert(ticket, caller);
        self.tell(input(ticket, request));
        let (reply, via) = answered.await.unwrap_or((Err(Unavailable::NoQuorum), Via::Bypass));
        let Reply { body, continuation, .. } = match reply {
            Ok(reply) => reply,
            Err(why) => return Voted { answer: Err(why.into()), via, next: None },
        };
        let (answer, next) = match (decode(&body), continuation) {
            (Ok(Answer::Refused(refusal)), _) => (Err(refusal.into()), None),
            (Ok(answer), None) => (Ok(answer), None),
            (Ok(answer), Some(Continuation::AtOnce(next))) => (Ok(answer), Some(next)),
            _ => (Err(Problem::UNEXPECTED), None),
        };
        Voted { answer, via, next }
    }

    pub fn order_and_forget(&self, operation: &Operation) {
        self.tell(Input::Request(self.new_ticket(), Request::new(None, encode(operation))));
    }

    pub fn tell(&self, input: Input) {
        self.troxy.post(input);
        self.troxy.gauge().ring();
    }

    fn new_ticket(&self) -> Ticket {
        self.next_ticket.replace(self.next_ticket.get() + 1)
    }
}
