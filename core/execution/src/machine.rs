//! The state machine: what one batch does to the state.
//!
//! Each Troxy's window, its saved replies and the running hash live in the state beside the
//! service's keys, so a checkpoint covers them and a state transfer brings them along.

use bytes::Bytes;
use troika_store::{State, Table};
use troika_wire::bundle::{Batch, Bundle, BundleHeader, BundleId};
use troika_wire::codec::{decode, encode, encode_into};
use troika_wire::envelope::{Outcome, Request};
use troika_wire::limits::{BUNDLE_REPLY_BYTES, BUNDLE_WINDOW};
use troika_wire::receipt::{Receipt, Written};
use troika_wire::{Digest, Epoch, Order};

use crate::{Service, Transaction};

/// For each Troxy, the lowest sequence number that may still be executed.
const FLOORS: Table = Table(1);
/// For each executed bundle at or above its floor, what a duplicate is answered with.
const SAVED_REPLIES: Table = Table(2);
const RUNNING_HASH: Table = Table(3);

const WRITTEN_KEYS_BYTES_MAX: usize = 64 * 1024;

pub struct Machine<S> {
    service: S,
    epoch: Epoch,
    state: State,
    executed: Order,
    running_hash: Digest,
}

impl<S: Service> Machine<S> {
    pub fn new(service: S, epoch: Epoch) -> Self {
        Self {
            service,
            epoch,
            state: State::default(),
            executed: 0,
            running_hash: Digest::default(),
        }
    }

    pub fn executed(&self) -> Order {
        self.executed
    }

    /// Returns the receipt, and the replies that it names.
    pub fn execute(&mut self, batch: &Batch, genuine: &[bool]) -> (Receipt, Vec<Bytes>) {
        self.executed += 1;
        let (mut digests, mut replies, mut written) = (Vec::new(), Vec::new(), Vec::new());
        for (bundle, _) in batch.bundles().iter().zip(genuine).filter(|(_, genuine)| **genuine) {
            if let Some(bytes) = self.execute_once(bundle, &mut written) {
                digests.push((bundle.id(), Digest::of_bytes(&bytes)));
                replies.push(bytes);
            }
        }

        written.sort_unstable();
        written.dedup();
        let listable = written.iter().map(Bytes::len).sum::<usize>() <= WRITTEN_KEYS_BYTES_MAX;
        let receipt = Receipt {
            epoch: self.epoch,
            order: self.executed,
            replies: digests,
            written: if listable { Written::Keys(written) } else { Written::Any },
            previous: self.running_hash,
        };
        self.running_hash = receipt.digest();
        (receipt, replies)
    }

    pub fn snapshot(&mut self) -> State {
        self.state.put(RUNNING_HASH, &[], encode(&self.running_hash).into());
        self.state.clone()
    }

    /// A starting point for a transfer.
    pub fn state(&self) -> State {
        self.state.clone()
    }

    pub fn restore(&mut self, order: Order, snapshot: State) {
        let saved = snapshot.get(RUNNING_HASH, &[]);
        self.running_hash = saved.and_then(|bytes| decode(bytes).ok()).unwrap_or_default();
        self.state = snapshot;
        self.executed = order;
    }

    fn execute_once(&mut self, bundle: &Bundle, written: &mut Vec<Bytes>) -> Option<Bytes> {
        let header = &bundle.seal().header;
        if !self.slide_window(header) {
            return None;
        }
        let key = encode(&header.id);
        if let Some(saved) = self.state.get(SAVED_REPLIES, &key) {
            return Some(saved.clone());
        }

        let requests: Vec<Request> = decode(bundle.body()).ok()?;
        let mut replies = encode(&requests.len());
        let mut saved = replies.clone();
        for request in &requests {
            let start = replies.len();
            let (outcome, wrote) = match start < BUNDLE_REPLY_BYTES {
                true => self.run(request, written),
                false => (Outcome::AskAgain, false),
            };
            encode_into(&outcome, &mut replies);
            match wrote {
                true => saved.extend_from_slice(&replies[start..]),
                false => encode_into(&Outcome::AskAgain, &mut saved),
            }
        }
        self.state.put(SAVED_REPLIES, &key, saved.into());
        Some(replies.into())
    }

    fn run(&mut self, request: &Request, written: &mut Vec<Bytes>) -> (Outcome, bool) {
        let mut transaction = Transaction::new(&mut self.state, self.executed);
        let mut reply = self.service.execute(request, &mut transaction);
        let wrote = !transaction.written.is_empty();
        if !wrote {
            reply.depends_on = transaction.read;
        }
        written.append(&mut transaction.written);
        (Outcome::Replied(reply), wrote)
    }

    /// Forgets what the origin will not ask again. Returns whether the bundle is in the window.
    fn slide_window(&mut self, &BundleHeader { id, lowest, .. }: &BundleHeader) -> bool {
        let key = encode(&(id.origin, id.incarnation));
        let floor = self.state.get(FLOORS, &key).and_then(|bytes| decode(bytes).ok()).unwrap_or(0);
        if lowest > floor {
            for sequence in (floor..lowest).take(BUNDLE_WINDOW as usize) {
                self.state.delete(SAVED_REPLIES, &encode(&BundleId { sequence, ..id }));
            }
            self.state.put(FLOORS, &key, encode(&lowest).into());
        }
        id.sequence.checked_sub(floor.max(lowest)).is_some_and(|ahead| ahead < BUNDLE_WINDOW)
    }
}

#[cfg(test)]
mod tests;
