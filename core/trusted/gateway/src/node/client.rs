//! Lets the tasks of many connections call the Troxy stage on their thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};
use troika_https::budget::{self, FairPermit, FairSemaphore, unmetered};
use troika_operations::admin::AdminOperation;
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::{ClientOperation, Operation, Response};
use troika_runtime::Mailbox;
use troika_troxy::{CacheVariant, Input, RequestError, Ticket, ticket_of};
use troika_wire::cache::{CacheSettings, Via};
use troika_wire::codec::decode;
use troika_wire::envelope::{Continuation, Credential, IdempotencyKey, Reply, Request};

use crate::http::{Problem, Result};

/// The bytes that Troxy is given at once, separately for ordering and for reads. Other requests
/// wait here in a fair queue, so a request waits behind at most this many bytes. It is well below Troxy's own
/// limit.
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// Chunks queue fairly, and leave a quarter of the window to small requests.
const CHUNK_BYTES_IN_FLIGHT_MAX: usize = 3 * 1024 * 1024;
/// How long a response that has begun waits for memory, and in how many attempts.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
const MEMORY_ATTEMPTS: u32 = 40;

/// The caller decodes the reply, so that the copy is charged to the caller's connection.
struct Delivery {
    reply: Result<Reply, RequestError>,
    via: Via,
    waiter: Option<WriteWaiter>,
    cached_revision: u64,
}

/// Needed to submit anything but a [`ClientOperation`]. There is one, and the admin service has it,
/// so no code that handles a client's request can reach it.
pub struct AdminCapability(());

pub struct TroxyClient {
    troxy: Mailbox<Input>,
    ordered: FairSemaphore,
    /// Reads have their own window, because the cache can answer while ordering is stalled.
    reads: FairSemaphore,
    chunk_bytes: FairSemaphore,
    pub request_timeout: Duration,
    /// A request keeps its permit until Troxy has answered it, even if its caller has gone.
    pending_requests: RefCell<HashMap<Ticket, (oneshot::Sender<Delivery>, FairPermit)>>,
    write_waiters: RefCell<HashMap<Ticket, oneshot::Sender<u64>>>,
    next_serial: Cell<u64>,
    /// The latest revision that Troxy has reported.
    pub revision: Cell<u64>,
}

pub struct VotedReply {
    pub answer: Result<Response>,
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
    pub async fn wait(self, until: Instant) {
        timeout_at(until, self.woken()).await.ok();
    }

    /// Waits without a time limit. Returns a revision up to which the keys were not written.
    pub async fn woken(mut self) -> u64 {
        let Some(woken) = self.woken.take() else { return 0 };
        let _waiting = budget::wait_for_server();
        woken.await.unwrap_or(0)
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
            Ok(Response::Refused(refusal)) => Err(refusal.into()),
            answer => answer.or(Err(Problem::UNEXPECTED)),
        };
        Self { answer, via, next, waiter, cached_revision }
    }
}

impl TroxyClient {
    pub fn new(troxy: Mailbox<Input>, request_timeout: Duration) -> (Self, AdminCapability) {
        let (pending_requests, write_waiters, next_serial, revision) = Default::default();
        let [ordered, reads] = [WINDOW_BYTES; 2].map(FairSemaphore::new);
        let chunk_bytes = FairSemaphore::new(CHUNK_BYTES_IN_FLIGHT_MAX);
        let client = Self {
            troxy,
            ordered,
            reads,
            chunk_bytes,
            request_timeout,
            pending_requests,
            write_waiters,
            next_serial,
            revision,
        };
        (client, AdminCapability(()))
    }

    pub fn deliver(&self, ticket: Ticket, reply: Result<Reply, RequestError>, via: Via) {
        let waits =
            matches!(reply, Ok(Reply { continuation: Some(Continuation::WhenWritten(_)), .. }));
        let waiter = waits.then(|| {
            let (sender, woken) = oneshot::channel();
            self.write_waiters.borrow_mut().insert(ticket, sender);
            WriteWaiter { ticket, woken: Some(woken), troxy: self.troxy.clone() }
        });
        let cached_revision = if via == Via::Cache { self.revision.get() } else { 0 };
        if let Some((caller, _permit)) = self.pending_requests.borrow_mut().remove(&ticket) {
            caller.send(Delivery { reply, via, waiter, cached_revision }).ok();
        }
    }

    pub fn wake(&self, ticket: Ticket, unchanged_through: u64) {
        if let Some(sender) = self.write_waiters.borrow_mut().remove(&ticket) {
            sender.send(unchanged_through).ok();
        }
    }

    pub async fn acquire_chunk_permit(&self, bytes: usize) -> FairPermit {
        self.chunk_bytes.acquire(bytes).await
    }

    /// For the next chunk of a long response. A client that is near its memory budget is slowed
    /// down.
    pub async fn acquire_fetch_permit(&self, bytes: usize) -> Result<FairPermit> {
        for _ in 0..MEMORY_ATTEMPTS {
            let permit = self.acquire_chunk_permit(bytes).await;
            if budget::can_allocate(CHUNK_BYTES) {
                return Ok(permit);
            }
            drop(permit);
            sleep(MEMORY_TIMEOUT / MEMORY_ATTEMPTS).await;
        }
        let permit = self.acquire_chunk_permit(bytes).await;
        Ok(budget::check(CHUNK_BYTES).map(|()| permit)?)
    }

    pub async fn order(
        &self,
        credential: Option<Credential>,
        operation: impl Into<ClientOperation>,
    ) -> Result<Response> {
        self.order_with_key(credential, operation.into(), None).await.answer
    }

    pub fn order_with_key(
        &self,
        credential: Option<Credential>,
        operation: ClientOperation,
        idempotency_key: Option<IdempotencyKey>,
    ) -> impl Future<Output = VotedReply> {
        let request = Request::new(credential, operation.into_bytes());
        let idempotency_key = idempotency_key.map(Box::new);
        self.request(Input::Request, Request { idempotency_key, ..request })
    }

    /// Answers from the cache if possible.
    pub fn read(
        &self,
        credential: Option<Credential>,
        operation: impl Into<ClientOperation>,
    ) -> impl Future<Output = VotedReply> {
        self.request(Input::Read, Request::new(credential, operation.into().into_bytes()))
    }

    /// The same, but a cached reply may be stale.
    pub fn read_serializable(
        &self,
        credential: Option<Credential>,
        operation: ClientOperation,
    ) -> impl Future<Output = VotedReply> {
        self.request(Input::ReadSerializable, Request::new(credential, operation.into_bytes()))
    }

    /// The same for a request that the cache knows by `key` instead of by its bytes.
    pub async fn read_variant(
        &self,
        credential: Option<Credential>,
        read: ClientOperation,
        key: Box<CacheVariant>,
    ) -> VotedReply {
        let input = |ticket, request| Input::ReadVariant(ticket, request, key);
        self.request(input, Request::new(credential, read.into_bytes())).await
    }

    pub async fn request_as_admin(
        &self,
        _: &AdminCapability,
        credential: Option<Credential>,
        operation: Operation,
    ) -> Result<Response> {
        let is_read = operation == Operation::Admin(AdminOperation::GetConfig);
        let input = if is_read { Input::Read } else { Input::Request };
        self.request(input, Request::new(credential, operation.encode())).await.answer
    }

    async fn request(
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
        unmetered(|| self.pending_requests.borrow_mut().insert(ticket, (caller, permit)));
        self.send(input);
        let dropped = |_| VotedReply::failed(RequestError::NoQuorum, Via::Bypass);
        answered.await.map_or_else(dropped, VotedReply::from)
    }

    pub fn order_and_forget(
        &self,
        credential: Option<Credential>,
        operation: impl Into<ClientOperation>,
    ) {
        let request = Request::new(credential, operation.into().into_bytes());
        self.send(Input::Request(self.new_ticket(), request));
    }

    pub fn configure_cache(&self, settings: CacheSettings) {
        self.send(Input::Configure(settings));
    }

    pub fn send_as_admin(&self, _: &AdminCapability, input: Input) {
        self.send(input);
    }

    fn send(&self, input: Input) {
        unmetered(|| self.troxy.post(input));
        self.troxy.gauge().notify();
    }

    fn new_ticket(&self) -> Ticket {
        ticket_of(budget::client_number(), self.next_serial.replace(self.next_serial.get() + 1))
    }
}
