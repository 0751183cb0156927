//! Tracks the memory that one connection uses, and the clients that it is charged to.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;
use troika_allocator::Meter;

use super::client::ClientUsage;
use super::read_scheduler::ConnectionReads;
use super::{ClientId, MemoryBudget};

/// A socket takes memory in the kernel, or in an enclave's library OS, which no meter sees.
const BYTES_MIN: usize = 24 * 1024;

/// Enough for a handshake and a first request.
const NEW_BYTES_MAX: usize = 128 * 1024;
const NEW_CONNECTION_PERIOD: Duration = Duration::from_secs(5);

pub struct Account {
    pub budget: Rc<MemoryBudget>,
    /// Requests and response bodies that wait for this server, such as a watch's.
    pub waits: Cell<usize>,
    pub(super) meter: Meter,
    pub(super) tasks: RefCell<Slab<Waker>>,
    /// The usage last reported to the budget.
    pub(super) bytes: Cell<usize>,
    /// This account's key in the budget's list.
    key: usize,
    /// The connection's address or the owner, and possibly a token. Empty once it is closed.
    clients: RefCell<Vec<Rc<ClientUsage>>>,
    reserved_bytes: Cell<usize>,
    active_at: Cell<Instant>,
    opened_at: Instant,
    reads: ConnectionReads,
}

impl Account {
    pub fn open(budget: &Rc<MemoryBudget>, address: IpAddr) -> Rc<Self> {
        Rc::new_cyclic(|account| Self {
            budget: budget.clone(),
            waits: Cell::new(0),
            meter: Meter::default(),
            tasks: RefCell::default(),
            bytes: Cell::new(0),
            key: budget.accounts.borrow_mut().insert(account.clone()),
            clients: RefCell::new(vec![budget.add_client(ClientId::from_address(address))]),
            reserved_bytes: Cell::new(0),
            active_at: Cell::new(budget.now()),
            opened_at: budget.now(),
            reads: ConnectionReads::default(),
        })
    }

    /// The connection's tasks end when they are next polled, and only then is its memory freed.
    pub fn close(&self) {
        if !self.is_closed() {
            self.budget.accounts.borrow_mut().remove(self.key);
            self.leave_clients();
            self.budget.used_bytes.update(|used| used - self.bytes.get());
            self.budget.closing_bytes.update(|closing| closing + self.bytes.get());
            self.tasks.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
        }
    }

    pub fn record_activity(&self) {
        self.active_at.set(self.budget.now());
    }

    pub fn poll_turn_to_read(&self, context: &Context) -> Poll<()> {
        let clients = self.clients.borrow();
        let Some(client) = clients.first() else { return Poll::Ready(()) };
        self.budget.reads.poll_turn(client, &self.reads, context.waker())
    }

    /// Records work, measured as the number of bytes that would take as long to read.
    pub fn add_work(&self, bytes: usize) {
        if let Some(client) = self.clients.borrow().first() {
            client.reads.add_work(&self.reads, bytes);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.clients.borrow().is_empty()
    }

    /// The token or the owner, if one is known, and else the address.
    pub(super) fn client_id(&self) -> Option<ClientId> {
        self.clients.borrow().last().map(|client| client.id)
    }

    pub(super) fn client_number(&self) -> Option<u16> {
        self.clients.borrow().last().map(|client| client.number)
    }

    /// The memory used by the connection's address or by its token, whichever is more.
    pub(super) fn client_bytes(&self) -> usize {
        self.clients.borrow().iter().map(|client| client.bytes.get()).max().unwrap_or(0)
    }

    /// How long the connection has been idle or waiting for its client.
    pub(super) fn stalled_for(&self) -> Duration {
        match self.waits.get() {
            0 if self.is_new() && self.reads.is_waiting() => Duration::ZERO,
            0 => self.budget.now() - self.active_at.get(),
            _ => Duration::ZERO,
        }
    }

    /// A new connection may belong to the owner or a token that has not authenticated yet.
    pub(super) fn is_new(&self) -> bool {
        self.budget.now() - self.opened_at < NEW_CONNECTION_PERIOD
            && self.bytes.get() <= NEW_BYTES_MAX
    }

    /// The first token is kept, so a client cannot move its usage from one token to another.
    pub(super) fn identify(&self, id: ClientId) {
        match (self.client_id(), id) {
            (Some(ClientId::Address(_)), ClientId::Token(_)) => {}
            (Some(ClientId::Address(_) | ClientId::Token(_)), ClientId::Owner) => {
                self.leave_clients()
            }
            _ => return,
        }
        let client = self.budget.add_client(id);
        client.bytes.update(|bytes| bytes + self.bytes.get());
        self.clients.borrow_mut().push(client);
    }

    pub(super) fn reserve(&self, change: isize) {
        self.reserved_bytes.update(|bytes| bytes.saturating_add_signed(change));
        self.update();
    }

    /// Reports the meter's reading to the budget.
    pub(super) fn update(&self) {
        let new = (self.meter.bytes() + self.reserved_bytes.get()).max(BYTES_MIN);
        if new != self.bytes.get() && !self.is_closed() {
            let (old, clients) = (self.bytes.replace(new), self.clients.borrow());
            let sums = clients.iter().map(|client| &client.bytes).chain([&self.budget.used_bytes]);
            sums.for_each(|sum| sum.update(|bytes| bytes + new - old));
        }
    }

    fn leave_clients(&self) {
        for client in self.clients.take() {
            client.bytes.update(|bytes| bytes - self.bytes.get());
            self.budget.remove_client(client);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.close();
        self.budget.closing_bytes.update(|closing| closing - self.bytes.get());
    }
}
