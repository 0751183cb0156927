//! A stage's queue of messages from the other stages of its node.
//!
//! Posting never blocks, so two stages cannot deadlock. The queue is bounded at its source instead:
//! while it is full, the stages that send to it stop reading from the network.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::Notify;
use troika_wire::stage::Weigh;

/// The fixed weight of each message, so that the byte limits also bound the number of messages.
const MESSAGE_WEIGHT: usize = 4 * 1024;
const FULL_WEIGHT: usize = 4 * 1024 * 1024;

pub struct Mailbox<T> {
    messages: Arc<Mutex<Vec<T>>>,
    gauge: Gauge,
}

/// A sender for a mailbox, for a stage that does not know the receiver's input type.
pub struct Outlet<T> {
    post: Arc<dyn Fn(T) + Send + Sync>,
    pub gauge: Gauge,
}

/// Shows senders how full a mailbox is, and lets them wake its receiver.
#[derive(Clone, Default)]
pub struct Gauge(Arc<GaugeState>);

#[derive(Default)]
struct GaugeState {
    weight: AtomicUsize,
    filled: Notify,
    drained: Notify,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self { messages: Arc::default(), gauge: Gauge::default() }
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), gauge: self.gauge.clone() }
    }
}

impl<T: Weigh> Mailbox<T> {
    /// The receiver is not woken until [`Gauge::notify`], so that one wake-up serves many messages.
    pub fn post(&self, message: T) {
        let mut messages = self.messages.lock().unwrap_or_else(PoisonError::into_inner);
        self.gauge.0.weight.fetch_add(MESSAGE_WEIGHT + message.payload_bytes(), Ordering::Relaxed);
        messages.push(message);
    }

    /// Posts a message that its sender will repeat, or drops it if the queue weighs `bytes_max`.
    pub fn offer(&self, message: T, bytes_max: usize) {
        if self.gauge.weight() < bytes_max {
            self.post(message);
        }
    }

    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    /// Swaps the waiting messages with an empty vector.
    pub fn take(&self, into: &mut Vec<T>) {
        let mut messages = self.messages.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::swap(&mut *messages, into);
        if self.gauge.0.weight.swap(0, Ordering::Relaxed) >= FULL_WEIGHT {
            self.gauge.0.drained.notify_waiters();
        }
    }

    pub(crate) async fn notified(&self) {
        self.gauge.0.filled.notified().await;
    }
}

impl<T: 'static> Outlet<T> {
    pub fn to<U: Weigh + Send + 'static>(mailbox: &Mailbox<U>, wrap: fn(T) -> U) -> Self {
        let (gauge, mailbox) = (mailbox.gauge.clone(), mailbox.clone());
        Self { post: Arc::new(move |message| mailbox.post(wrap(message))), gauge }
    }

    pub fn post(&self, message: T) {
        (self.post)(message);
    }

    /// See [`Mailbox::offer`].
    pub fn offer(&self, message: T, bytes_max: usize) {
        if self.gauge.weight() < bytes_max {
            self.post(message);
        }
    }
}

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self { post: self.post.clone(), gauge: self.gauge.clone() }
    }
}

impl PartialEq for Gauge {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Gauge {
    pub fn notify(&self) {
        if self.weight() > 0 {
            self.0.filled.notify_one();
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.weight() >= FULL_WEIGHT
    }

    pub(crate) async fn wait_until_not_full(&self) {
        let drained = self.0.drained.notified();
        if self.is_full() {
            drained.await;
        }
    }

    fn weight(&self) -> usize {
        self.0.weight.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Megabyte;

    impl Weigh for Megabyte {
        fn payload_bytes(&self) -> usize {
            1024 * 1024 - MESSAGE_WEIGHT
        }
    }

    #[tokio::test]
    async fn a_full_mailbox_holds_back_senders_and_drops_offered_messages() {
        let (mailbox, mut taken) = (Mailbox::default(), Vec::new());
        (0..100).for_each(|_| mailbox.offer(Megabyte, 64 * 1024 * 1024));
        mailbox.post(Megabyte);

        let drained_first = std::cell::Cell::new(false);
        let sender = async {
            mailbox.gauge().wait_until_not_full().await;
            assert!(drained_first.get());
        };
        let receiver = async {
            tokio::task::yield_now().await;
            mailbox.take(&mut taken);
            drained_first.set(true);
        };
        tokio::join!(sender, receiver);
        assert_eq!(taken.len(), 65);
    }
}
