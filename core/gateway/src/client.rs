//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use troika_runtime::Mailbox;
use troika_troxy::{Input, Ticket, Unavailable};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};
use troika_wire::site::{Answer, Operation};

use crate::problem::Problem;

pub struct Client {
    troxy: Mailbox<Input>,
    waiting: RefCell<HashMap<Ticket, oneshot::Sender<Voted>>>,
    sleeping: RefCell<HashMap<Ticket, oneshot::Sender<u64>>>,
    next_ticket: Cell<Ticket>,
    /// The last that Troxy has named.
    pub revision: Cell<u64>,
}

pub struct Voted {
    pub answer: Result<Answer, Problem>,
    pub via: Via,
    pub next: Option<Continuation>,
    /// If it continues when written.
    pub vigil: Option<Vigil>,
    /// If it came from the cache, a revision that it still holds for. Else 0.
    pub cached_revision: u64,
}

/// Troxy's wait for a write. Dropping it ends that.
pub struct Vigil {
    pub ticket: Ticket,
    /// Gives a revision up to which nothing was written.
    pub woken: Option<oneshot::Receiver<u64>>,
    troxy: Mailbox<Input>,
}

impl Vigil {
    /// Returns whether it was woken in time.
    pub async fn wait(mut self, until: Instant) -> bool {
        let Some(woken) = self.woken.take() else { return true };
        timeout_at(until, woken).await.is_ok()
    }

    pub fn end(&self) {
        self.troxy.post(Input::Wake(self.ticket));
        self.troxy.gauge().ring();
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        self.end();
    }
}

impl Voted {
    fn failed(why: Unavailable, via: Via) -> Self {
        Self { answer: Err(why.into()), via, next: None, vigil: None, cached_revision: 0 }
    }
}

impl Client {
    pub fn new(troxy: Mailbox<Input>) -> Self {
        let (waiting, sleeping, next_ticket, revision) = Default::default();
        Self { troxy, waiting, sleeping, next_ticket, revision }
    }

    pub fn deliver(&self, ticket: Ticket, answer: Result<Reply, Unavailable>, via: Via) {
        let voted = answer
            .map_or_else(|why| Voted::failed(why, via), |reply| self.open(ticket, reply, via));
        if let Some(caller) = self.waiting.borrow_mut().remove(&ticket) {
            caller.send(voted).ok();
        }
    }

    pub fn wake(&self, ticket: Ticket, spared_through: u64) {
        if let Some(sleeper) = self.sleeping.borrow_mut().remove(&ticket) {
            sleeper.send(spared_through).ok();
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

    pub async fn ask(
        &self,
        input: impl FnOnce(Ticket, Request) -> Input,
        request: Request,
    ) -> Voted {
        let ((caller, answered), ticket) = (oneshot::channel(), self.new_ticket());
        self.waiting.borrow_mut().insert(ticket, caller);
        self.tell(input(ticket, request));
        answered.await.unwrap_or_else(|_| Voted::failed(Unavailable::NoQuorum, Via::Bypass))
    }

    pub fn order_and_forget(&self, credential: Option<Credential>, operation: &Operation) {
        self.tell(Input::Request(self.new_ticket(), Request::new(credential, encode(operation))));
    }

    pub fn tell(&self, input: Input) {
        self.troxy.post(input);
        self.troxy.gauge().ring();
    }

    fn open(
        &self,
        ticket: Ticket,
        Reply { body, continuation: next, .. }: Reply,
        via: Via,
    ) -> Voted {
        let answer = match decode(&body) {
            Ok(Answer::Refused(refusal)) => Err(refusal.into()),
            answer => answer.or(Err(Problem::UNEXPECTED)),
        };
        let vigil = matches!(next, Some(Continuation::WhenWritten(_))).then(|| {
            let (sleeper, woken) = oneshot::channel();
            self.sleeping.borrow_mut().insert(ticket, sleeper);
            Vigil { ticket, woken: Some(woken), troxy: self.troxy.clone() }
        });
        let cached_revision = if via == Via::Cache { self.revision.get() } else { 0 };
        Voted { answer, via, next, vigil, cached_revision }
    }

    fn new_ticket(&self) -> Ticket {
        self.next_ticket.replace(self.next_ticket.get() + 1)
    }
}
