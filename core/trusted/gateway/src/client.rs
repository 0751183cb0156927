//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use troika_https::budget::{self, ClientId, FairPermit, FairSemaphore, unmetered};
use troika_operations::site::{SiteOperation, SiteResponse};
use troika_runtime::Mailbox;
use troika_troxy::{Input, RequestError, Ticket, ticket_of};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};

use crate::problem::Problem;

/// The bytes that Troxy is given at once, separately for ordering and for reads. Other requests
/// wait here in a fair queue, so no client is behind more than this. It is well below Troxy's own
/// limit.
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// The caller decodes the reply, so that the copy is charged to the caller's connection.
struct Delivery {
    reply: Result<Reply, RequestError>,
    via: Via,
    waiter: Option<WriteWaiter>,
    cached_revision: u64,
}

pub struct TroxyClient {
    troxy: Mailbox<Input>,
    ordered: FairSemaphore,
    /// Reads have their own window, because the cache can answer while ordering is stalled.
    reads: FairSemaphore,
    request_timeout: Duration,
    /// A request keeps its permit until Troxy has answered it, even if its caller has gone.
    waiting: RefCell<HashMap<Ticket, (oneshot::Sender<Delivery>, FairPermit)>>,
    waiters: RefCell<HashMap<Ticket, oneshot::Sender<u64>>>,
    next_serial: Cell<u64>,
    /// The latest revision that Troxy has reported.
    pub revision: Cell<u64>,
}

pub struct VotedReply {
    pub answer: Result<SiteResponse, Problem>,
    pub via: Via,
    pub next: Option<Continuation>,
    /// Present if the reply has a `WhenWritten` continuation.
    pub waiter: Option<WriteWaiter>,
    /// For a cached reply, a revision at which it is still valid. Otherwise 0.
    pub cached_revision: u64,
}

/// Waits in Troxy for a write. Dropping it cancels the wait.
pub struct WriteWaiter {
    pub ticket: Ticket,
    /// Yields a revision up to which the keys were not written.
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

    pub fn cancel(&self) {
        unmetered(|| self.troxy.post(Input::Wake(self.ticket)));
        self.troxy.gauge().notify();
    }
}

impl Drop for WriteWaiter {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl VotedReply {
    fn failed(why: RequestError, via: Via) -> Self {
        Self { answer: Err(why.into()), via, next: None, waiter: None, cached_revision: 0 }
    }
}

impl From<Delivery> for VotedReply {
    fn from(Delivery { reply, via, waiter, cached_revision }: Delivery) -> Self {
        let Reply { body, continuation: next, .. } = match reply {
            Ok(reply) => reply,
            Err(why) => return Self::failed(why, via),
        };
        let answer = match decode(&body) {
            Ok(SiteResponse::Refused(refusal)) => Err(refusal.into()),
            answer => answer.or(Err(Problem::UNEXPECTED)),
        };
        Self { answer, via, next, waiter, cached_revision }
    }
}

/// Once the replicas have accepted a token, the connection's memory is charged to that token too.
pub fn charge_to_token(credential: Option<Credential>) {
    credential.into_iter().for_each(|token| budget::identify(ClientId::Token(token.0)));
}

impl TroxyClient {
    pub fn new(troxy: Mailbox<Input>, request_timeout: Duration) -> Self {
        let (waiting, waiters, next_serial, revision) = Default::default();
        let [ordered, reads] = [WINDOW_BYTES; 2].map(FairSemaphore::new);
        Self { troxy, ordered, reads, request_timeout, waiting, waiters, next_serial, revision }
    }

    pub fn deliver(&self, ticket: Ticket, reply: Result<Reply, RequestError>, via: Via) {
        let waits =
            matches!(reply, Ok(Reply { continuation: Some(Continuation::WhenWritten(_)), .. }));
        let waiter = waits.then(|| {
            let (sender, woken) = oneshot::channel();
            self.waiters.borrow_mut().insert(ticket, sender);
            WriteWaiter { ticket, woken: Some(woken), troxy: self.troxy.clone() }
        });
        let cached_revision = if via == Via::Cache { self.revision.get() } else { 0 };
        if let Some((caller, _permit)) = self.waiting.borrow_mut().remove(&ticket) {
            caller.send(Delivery { reply, via, waiter, cached_revision }).ok();
        }
    }

    pub fn wake(&self, ticket: Ticket, unchanged_through: u64) {
        if let Some(sender) = self.waiters.borrow_mut().remove(&ticket) {
            sender.send(unchanged_through).ok();
        }
    }

    pub async fn order(
        &self,
        credential: Option<Credential>,
        operation: &SiteOperation,
    ) -> Result<SiteResponse, Problem> {
        self.request(Input::Request, Request::new(credential, encode(operation))).await.answer
    }

    /// Answers from the cache if possible.
    pub async fn read(
        &self,
        credential: Option<Credential>,
        operation: &SiteOperation,
    ) -> VotedReply {
        self.request(Input::Read, Request::new(credential, encode(operation))).await
    }

    pub async fn request(
        &self,
        input: impl FnOnce(Ticket, Request) -> Input,
        request: Request,
    ) -> VotedReply {
        let bytes = REQUEST_OVERHEAD_BYTES + request.operation.len();
        let (ticket, _waiting) = (self.new_ticket(), budget::wait_for_server());
        let input = input(ticket, request);
        let window = if matches!(input, Input::Request(..)) { &self.ordered } else { &self.reads };
        let Some(permit) = window.acquire_within(bytes, self.request_timeout).await else {
            return VotedReply::failed(RequestError::Overloaded, Via::Bypass);
        };
        let (caller, answered) = oneshot::channel();
        unmetered(|| self.waiting.borrow_mut().insert(ticket, (caller, permit)));
        self.send(input);
        answered
            .await
            .map_or(VotedReply::failed(RequestError::NoQuorum, Via::Bypass), VotedReply::from)
    }

    pub fn order_and_forget(&self, credential: Option<Credential>, operation: &SiteOperation) {
        self.send(Input::Request(self.new_ticket(), Request::new(credential, encode(operation))));
    }

    pub fn send(&self, input: Input) {
        unmetered(|| self.troxy.post(input));
        self.troxy.gauge().notify();
    }

    fn new_ticket(&self) -> Ticket {
        ticket_of(budget::client_number(), self.next_serial.replace(self.next_serial.get() + 1))
    }
}
