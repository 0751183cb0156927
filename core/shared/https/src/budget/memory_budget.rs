//! Decides which clients may use more memory, and which connections to close when it runs out.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use slab::Slab;
use tokio::time::{Instant, sleep};
use troika_allocator::emergency;
use troika_control::ClientLoad;
use troika_runtime::throttle;

use super::client::ClientUsage;
use super::read_scheduler::ReadScheduler;
use super::{Account, ClientId, OutOfMemoryError, unmetered};

/// A client may use this multiple of the free memory (Choudhury and Hahne's dynamic threshold). A
/// single client gets most of the memory, and each leaves some for the next.
const TIMES_FREE_MAX: usize = 4;
/// The budget is divided into parts. The last ones are kept for unreserved growth, and a client
/// that uses at most one part counts as small.
const PARTS: usize = 16;
const ADMITTED_PARTS: usize = 14;
const RECOVERY_STEPS: usize = 256;
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// After this long, a stalled connection is closed even to serve a larger client.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);
/// Connections are closed in descending order of weight times their client's usage.
const STALLED_WEIGHT: usize = 512;
const MOVING_WEIGHT: usize = 2;
const NEW_WEIGHT: usize = 1;

pub struct MemoryBudget {
    /// Counters for the metrics. [`Self::load`] fills in the gauges.
    pub counts: RefCell<ClientLoad>,
    pub(super) accounts: RefCell<Slab<Weak<Account>>>,
    /// Used by open connections.
    pub(super) used_bytes: Cell<usize>,
    /// Used by closed connections whose tasks have not ended yet.
    pub(super) closing_bytes: Cell<usize>,
    pub(super) reads: ReadScheduler,
    pub(super) now: Cell<Instant>,
    /// Lower than the configured limit while the heap is short of memory.
    bytes_max: Cell<usize>,
    configured_bytes: Cell<usize>,
    clients: RefCell<HashMap<ClientId, Rc<ClientUsage>>>,
    last_client_number: Cell<u16>,
    /// The time and size of the last failed request. It lets a flood of refused requests skip the
    /// search for connections to close.
    last_failure: Cell<Option<(Instant, usize)>>,
}

impl MemoryBudget {
    /// How old [`Self::now`] can be.
    pub(crate) const CLOCK_INTERVAL: Duration = Duration::from_millis(250);

    pub fn new(bytes_max: usize) -> Rc<Self> {
        Rc::new(Self {
            counts: RefCell::default(),
            accounts: RefCell::default(),
            used_bytes: Cell::new(0),
            closing_bytes: Cell::new(0),
            reads: ReadScheduler::default(),
            now: Cell::new(Instant::now()),
            bytes_max: Cell::new(bytes_max),
            configured_bytes: Cell::new(bytes_max),
            clients: RefCell::default(),
            last_client_number: Cell::new(0),
            last_failure: Cell::new(None),
        })
    }

    pub fn resize(&self, bytes_max: usize) {
        // A shortage ends only in `recover`, which first fills the reserve.
        let is_short = self.bytes_max.get() < self.configured_bytes.get();
        self.bytes_max.update(|old| if is_short { old.min(bytes_max - 1) } else { bytes_max });
        self.configured_bytes.set(bytes_max);
        self.enforce();
    }

    /// The most that one client can be given.
    pub fn client_bytes_max(&self) -> usize {
        self.part() * ADMITTED_PARTS / (TIMES_FREE_MAX + 1) * TIMES_FREE_MAX
    }

    pub fn load(&self) -> ClientLoad {
        ClientLoad {
            memory_bytes: self.used_bytes.get() as u64,
            memory_budget_bytes: self.bytes_max.get() as u64,
            connections: self.accounts.borrow().len() as u64,
            ..*self.counts.borrow()
        }
    }

    /// A cached time, because reading the clock is costly in an enclave.
    pub(crate) fn now(&self) -> Instant {
        self.now.get()
    }

    /// Runs for as long as a server or a connection refers to the budget.
    pub(crate) async fn run(self: Rc<Self>) {
        let tick = async {
            while Rc::strong_count(&self) > 1 {
                self.now.set(Instant::now());
                self.enforce();
                self.recover();
                sleep(Self::CLOCK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            never = self.reads.run() => match never {},
            () = tick => {}
        }
    }

    pub(super) fn add_client(&self, id: ClientId) -> Rc<ClientUsage> {
        let new = || {
            self.last_client_number.update(|last| last.checked_add(1).unwrap_or(1));
            let number = self.last_client_number.get();
            Rc::new(ClientUsage { id, number, bytes: Cell::new(0), reads: Default::default() })
        };
        unmetered(|| self.clients.borrow_mut().entry(id).or_insert_with(new).clone())
    }

    pub(super) fn remove_client(&self, client: Rc<ClientUsage>) {
        if Rc::strong_count(&client) == 2 {
            self.clients.borrow_mut().remove(&client.id);
        }
    }

    pub(super) fn refuse(&self) -> OutOfMemoryError {
        self.counts.borrow_mut().refused.memory += 1;
        OutOfMemoryError { budget_bytes: self.bytes_max.get() }
    }

    /// Returns whether the account may use `bytes` more, closing other connections if needed.
    pub(super) fn ensure_available(&self, account: &Rc<Account>, bytes: usize) -> bool {
        account.update();
        if bytes > self.client_bytes_max() {
            return false;
        } else if self.admits(account, bytes) {
            return true;
        }
        let (held, wanted) = (account.client_bytes(), account.client_bytes() + bytes);
        let is_futile = |(at, failed)| at == self.now() && wanted >= failed - failed / PARTS;
        if self.last_failure.get().is_some_and(is_futile) {
            return false;
        }
        let may_close = |other: &Rc<Account>| match other.stalled_for() {
            _ if Rc::ptr_eq(other, account) => false,
            stalled if stalled < STALLED_AFTER => other.client_bytes() > 2 * wanted,
            stalled if stalled < ABANDONED_AFTER => {
                other.client_bytes() >= account.client_bytes() || held <= self.part()
            }
            _ => true,
        };
        // A little more than is needed, so that the next request does not search again.
        self.shed(may_close, || self.admits(account, bytes + self.part() / PARTS));
        let is_available = self.admits(account, bytes);
        self.last_failure.set((!is_available).then_some((self.now(), wanted)));
        is_available
    }

    /// Closes connections if the budget is exceeded.
    pub(super) fn enforce(&self) {
        if emergency::take_was_used() {
            self.shrink();
        }
        if self.used_bytes.get() > self.bytes_max.get() {
            self.shed(|_| true, || self.used_bytes.get() <= self.bytes_max.get() - self.part());
        }
    }

    /// Whether no task should run until those of closed connections have ended.
    pub(super) fn waits_for_closing(&self) -> bool {
        let closing = self.closing_bytes.get();
        closing > 0 && self.used_bytes.get() + closing > self.bytes_max.get() + self.part()
    }

    /// Lowers the limit, for when the heap runs out before the budget does.
    pub(super) fn shrink(&self) {
        let lower = self.bytes_max.get().min(self.used_bytes.get()) / 4 * 3;
        self.bytes_max.set(lower.max(self.configured_bytes.get() / 4));
        let mib = self.bytes_max.get() >> 20;
        throttle::warn(format_args!(
            "the heap is short of memory, so clients have {mib} MiB for now"
        ));
    }

    /// Raises the limit again over about a minute, once the emergency reserve is full.
    pub(super) fn recover(&self) {
        let configured = self.configured_bytes.get();
        if self.bytes_max.get() < configured && emergency::refill() {
            self.bytes_max.update(|bytes| configured.min(bytes + configured / RECOVERY_STEPS));
        }
    }

    fn part(&self) -> usize {
        self.bytes_max.get() / PARTS
    }

    pub(super) fn admits(&self, account: &Account, bytes: usize) -> bool {
        let wanted = account.client_bytes() + bytes;
        let free = (self.part() * ADMITTED_PARTS).saturating_sub(self.used_bytes.get() + bytes);
        wanted <= TIMES_FREE_MAX * free
            || (wanted <= self.part() && account.client_id() == Some(ClientId::Owner))
    }

    /// A client that holds fewer bytes than this is never shed. All such clients together hold at
    /// most one part, so closing their connections would fail requests and free little.
    fn shed_threshold(&self) -> usize {
        let mut sizes: Vec<usize> =
            unmetered(|| self.clients.borrow().values().map(|client| client.bytes.get()).collect());
        sizes.sort_unstable();
        let mut sum = 0;
        let exceeds_part = |size: &usize| {
            sum += size;
            sum > self.part()
        };
        sizes.into_iter().find(exceeds_part).unwrap_or(usize::MAX)
    }

    fn shed(&self, may_close: impl Fn(&Rc<Account>) -> bool, is_enough: impl Fn() -> bool) {
        let shed_threshold = self.shed_threshold();
        let is_stalled = |account: &Account| account.stalled_for() >= STALLED_AFTER;
        let mut candidates: Vec<Rc<Account>> = unmetered(|| {
            let open = self.accounts.borrow();
            open.iter()
                .filter_map(|(_, account)| account.upgrade())
                .filter(|account| account.client_bytes() >= shed_threshold && may_close(account))
                .collect()
        });
        candidates.sort_by_cached_key(|account| {
            let weight = match () {
                _ if is_stalled(account) => STALLED_WEIGHT,
                _ if account.is_new() => NEW_WEIGHT,
                _ => MOVING_WEIGHT,
            };
            Reverse((weight * account.client_bytes(), account.bytes.get()))
        });
        let mut closed = 0;
        // Closing a connection lowers its client's usage, so `may_close` is checked again.
        for account in candidates.into_iter().take_while(|_| !is_enough()).filter(&may_close) {
            let shed = &mut self.counts.borrow_mut().shed;
            *if is_stalled(&account) { &mut shed.stalled } else { &mut shed.largest } += 1;
            account.close();
            closed += 1;
        }
        if closed > 0 {
            let mib = self.bytes_max.get() >> 20;
            throttle::warn(format_args!(
                "clients are short of memory ({mib} MiB); connections closed: {closed}"
            ));
        }
    }
}
