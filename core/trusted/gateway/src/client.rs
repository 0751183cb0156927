//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use troika_https::budget::{self, ClientId, FairSemaphore, Turn, unmetered};
use troika_operations::site::{Answer, Operation};
use troika_runtime::Mailbox;
use troika_troxy::{Input, Ticket, Unavailable, ticket_of};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};

use crate::problem::Problem;

/// What Troxy is given at once, to order and to read. The rest waits here, where clients take turns, so that none is
/// behind more than this. It is well below what Troxy itself refuses.
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// The caller decodes it, so that the copy is charged to its connection.
struct Delivery {
    reply: Result<Reply, Unavailable>,
    via: Via,
    vigil: Option<WriteWaiter>,
    cached_revision: u64,
}

pub struct Client {
    troxy: Mailbox<Input>,
    ordered: FairSemaphore,
    /// A window of their own, because the cache can answer while ordering is held up.
    reads: FairSemaphore,
    request_timeout: Duration,
    /// A request keeps its turn until Troxy is done with it, even if its caller has gone.
    waiting: RefCell<HashMap<Ticket, (oneshot::Sender<Delivery>, Turn)>>,
    sleeping: RefCell<HashMap<Ticket, oneshot::Sender<u64>>>,
    next_serial: Cell<u64>,
    /// The last that Troxy has named.
    pub revision: Cell<u64>,
}

pub struct Voted {
    pub answer: Result<Answer, Problem>,
    pub via: Via,
    pub next: Option<Continuation>,
    /// If it continues when written.
    pub vigil: Option<WriteWaiter>,
    /// If it came from the cache, a revision that it still holds for. Else 0.
    pub cached_revision: u64,
}

/// Troxy's wait for a write. Dropping it ends that.
pub struct WriteWaiter {
    pub ticket: Ticket,
    /// Gives a revision up to which nothing was written.
    pub woken: Option<oneshot::Receiver<u64>>,
    troxy: Mailbox<Input>,
}

impl WriteWaiter {
    /// Returns whether it was woken in time.
    pub async fn wait(mut self, until: Instant) -> bool {
        let Some(woken) = self.woken.take() else { return true };
        let _waiting = budget::wait_for_server();
        timeout_at(until, woken).await.is_ok()
    }

    pub fn end(&self) {
        unmetered(|| self.troxy.post(Input::Wake(self.ticket)));
        self.troxy.gauge().ring();
    }
}

impl Drop for WriteWaiter {
    fn drop(&mut self) {
        self.end();
    }
}

impl Voted {
    fn failed(why: Unavailable, via: Via) -> Self {
        Self { answer: Err(why.into()), via, next: None, vigil: None, cached_revision: 0 }
    }
}

impl From<Delivery> for Voted {
    fn from(Delivery { reply, via, vigil, cached_revision }: Delivery) -> Self {
        let Reply { body, continuation: next, .. } = match reply {
            Ok(reply) => reply,
            Err(why) => return Self::failed(why, via),
        };
        let answer = match decode(&body) {
            Ok(Answer::Refused(refusal)) => Err(refusal.into()),
            answer => answer.or(Err(Problem::UNEXPECTED)),
        };
        Self { answer, via, next, vigil, cached_revision }
    }
}

/// Once the replicas have accepted a token, what its connection holds counts for it too.
pub fn note_accepted(credential: Option<Credential>) {
    credential.into_iter().for_each(|token| budget::identify(ClientId::Token(token.0)));
}

impl Client {
    pub fn new(troxy: Mailbox<Input>, request_timeout: Duration) -> Self {
        let (waiting, sleeping, next_serial, revision) = Default::default();
        let [ordered, reads] = [WINDOW_BYTES; 2].map(FairSemaphore::new);
        Self { troxy, ordered, reads, request_timeout, waiting, sleeping, next_serial, revision }
    }

    pub fn deliver(&self, ticket: Ticket, reply: Result<Reply, Unavailable>, via: Via) {
        let waits =
            matches!(reply, Ok(Reply { continuation: Some(Continuation::WhenWritten(_)), .. }));
        let vigil = waits.then(|| {
            let (sleeper, woken) = oneshot::channel();
            self.sleeping.borrow_mut().insert(ticket, sleeper);
            WriteWaiter { ticket, woken: Some(woken), troxy: self.troxy.clone() }
        });
        let cached_revision = if via == Via::Cache { self.revision.get() } else { 0 };
        if let Some((caller, _turn)) = self.waiting.borrow_mut().remove(&ticket) {
            caller.send(Delivery { reply, via, vigil, cached_revision }).ok();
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
        let bytes = REQUEST_OVERHEAD_BYTES + request.operation.len();
        let (ticket, _waiting) = (self.new_ticket(), budget::wait_for_server());
        let input = input(ticket, request);
        let window = if matches!(input, Input::Request(..)) { &self.ordered } else { &self.reads };
        let Some(turn) = window.acquire_within(bytes, self.request_timeout).await else {
            return Voted::failed(Unavailable::Overloaded, Via::Bypass);
        };
        let (caller, answered) = oneshot::channel();
        unmetered(|| self.waiting.borrow_mut().insert(ticket, (caller, turn)));
        self.tell(input);
        answered.await.map_or(Voted::failed(Unavailable::NoQuorum, Via::Bypass), Voted::from)
    }

    pub fn order_and_forget(&self, credential: Option<Credential>, operation: &Operation) {
        self.tell(Input::Request(self.new_ticket(), Request::new(credential, encode(operation))));
    }

    pub fn tell(&self, input: Input) {
        unmetered(|| self.troxy.post(input));
        self.troxy.gauge().ring();
    }

    fn new_ticket(&self) -> Ticket {
        ticket_of(budget::client_number(), self.next_serial.replace(self.next_serial.get() + 1))
    }
}
