//! Runs a future under a connection's account.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::Account;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Account>>> = const { RefCell::new(None) };
}

pin_project_lite::pin_project! {
    /// Yields `None` if the account is closed first.
    pub struct Task<F> {
        #[pin]
        future: F,
        // Dropped after the future, so that the account sees the future's memory freed.
        entry: Entry,
    }
}

struct Entry {
    account: Rc<Account>,
    /// The key in the account's task list, set by the first poll.
    key: Option<usize>,
}

pub fn current() -> Option<Rc<Account>> {
    CURRENT.with_borrow(Option::clone)
}

impl<F> Task<F> {
    pub fn new(account: Rc<Account>, future: F) -> Self {
        Self { future, entry: Entry { account, key: None } }
    }
}

impl<F: Future> Future for Task<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let this = self.project();
        let Entry { account, key } = this.entry;
        if account.is_closed() {
            return Poll::Ready(None);
        }
        if account.budget.waits_for_closing() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let outer = CURRENT.replace(Some(account.clone()));
        let polled = account.meter.measure(|| {
            key.get_or_insert_with(|| account.tasks.borrow_mut().insert(context.waker().clone()));
            this.future.poll(context)
        });
        CURRENT.set(outer);
        account.update();
        account.budget.enforce();
        polled.map(Some)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.key.map(|key| self.account.tasks.borrow_mut().remove(key));
        self.account.update();
    }
}
