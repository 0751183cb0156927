//! The state machine: applies one batch to the state.
//!
//! Each Troxy's window, its saved replies, the time and the running hash are stored next to the
//! service's keys, so checkpoints and state transfers include them.

mod idempotency;
mod nodes;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{State, Table};
use troika_wire::bundle::{Batch, Bundle, BundleContents, BundleHeader, BundleId, BundleVerdict};
use troika_wire::codec::{decode, encode, encode_into};
use troika_wire::envelope::{Request, RequestOutcome};
use troika_wire::epoch::{EpochStart, Position};
use troika_wire::level::Level;
use troika_wire::limits::{BUNDLE_REPLY_BYTES, BUNDLE_WINDOW};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::Checkpoint;
use troika_wire::receipt::{Receipt, WrittenKeys};
use troika_wire::term::{Successor, Term};
use troika_wire::{Digest, Epoch, Membership, OrderNumber, Protocol};

use self::idempotency::IdempotentReplies;
use self::nodes::NodeTable;
use crate::{Service, SystemState, Transaction};

/// The encoded [`Metadata`], as of the last snapshot, and the salt if there is one.
const METADATA: Table = Table(1);
const SALT_KEY: &[u8] = b"salt";
/// The replies for duplicates of each executed bundle that is still in its Troxy's window.
const SAVED_REPLIES: Table = Table(2);

pub struct StateMachine<S> {
    service: S,
    protocol: Protocol,
    members: Membership,
    began_cold: bool,
    state: State,
    executed: OrderNumber,
    metadata: Metadata,
    /// A hash of the keys of all encrypted bundles. A broker sees the state's digest, and could
    /// otherwise use it to test guesses about a request.
    salt: Option<Digest>,
    /// Set by an admission or by the end of the term. No later batch is executed in this epoch.
    next_epoch: Option<EpochStart>,
}

/// Data that changes with nearly every batch, and so is written to the state only for a snapshot.
#[derive(Default, Serialize, Deserialize)]
struct Metadata {
    running_hash: Digest,
    nodes: NodeTable,
    idempotent_replies: IdempotentReplies,
    system_state: SystemState,
}

pub struct BatchResult {
    pub receipt: Receipt,
    /// The replies whose digests are in the receipt.
    pub replies: Vec<Bytes>,
    pub keys_to_save: usize,
    /// Whether a client may observe a change by this batch, which must then be durable first.
    pub needs_sync: bool,
}

#[derive(Default)]
struct Changes {
    written: Vec<Bytes>,
    revision: Option<u64>,
    cost: u64,
    /// A request read the time or changed the system state.
    needs_sync: bool,
    clock_was_read: bool,
    admitted: Option<(BundleId, Epoch)>,
    successor: Option<Term>,
    /// The level when the batch began.
    level: Level,
}

impl<S: Service> StateMachine<S> {
    pub fn new(service: S, protocol: Protocol, start: &CertifiedCheckpoint, state: State) -> Self {
        let members = start.certificate.members().clone();
        let mut machine = Self {
            service,
            protocol,
            members,
            began_cold: false,
            state: state.clone(),
            executed: 0,
            metadata: Metadata::default(),
            salt: None,
            next_epoch: None,
        };
        machine.restore(start, state);
        machine
    }

    pub fn position(&self) -> Position {
        Position { epoch: self.members.epoch(), order: self.executed }
    }

    pub fn next_epoch(&self) -> Option<&EpochStart> {
        self.next_epoch.as_ref()
    }

    /// The cluster's level and the service's, if the service's is too low to execute anything.
    pub fn unsupported_level(&self) -> Option<(Level, Level)> {
        Some((self.metadata.system_state.level, self.service.level()))
            .filter(|(cluster, own)| cluster > own)
    }

    pub fn execute(&mut self, batch: &Batch, verdicts: &[BundleVerdict]) -> BatchResult {
        self.executed += 1;
        let mut changes = Changes { level: self.metadata.system_state.level, ..Changes::default() };
        let (mut digests, mut replies) = (Vec::new(), Vec::new());
        for (bundle, verdict) in batch.bundles().iter().zip(verdicts) {
            if let BundleVerdict::Encrypted(key) = verdict {
                self.salt = Some(Digest::of("salt", &(self.salt, key)));
            }
            if let Some(bytes) = self.execute_bundle(bundle, verdict, &mut changes) {
                digests.push((bundle.id(), Digest::of_bytes(&bytes)));
                replies.push(bytes);
            }
        }
        let time = self.metadata.nodes.time();
        self.metadata.idempotent_replies.expire(time, &mut self.state);
        if changes.clock_was_read && self.has_agreed_time() {
            let system_state = &mut self.metadata.system_state;
            system_state.exports.maintain(time, &mut self.state);
            let mut transaction =
                Transaction::new(&mut self.state, system_state, self.executed, time);
            transaction.level = changes.level;
            self.service.maintain(&mut transaction);
            changes.written.append(&mut transaction.written);
            changes.revision = transaction.revision.or(changes.revision);
        }

        let mut written = changes.written;
        written.sort_unstable();
        written.dedup();
        let needs_sync = !written.is_empty() || changes.needs_sync;
        let receipt = Receipt {
            epoch: self.members.epoch(),
            order: self.executed,
            replies: digests,
            written: WrittenKeys::new(written, changes.revision),
            previous: self.metadata.running_hash,
        };
        self.metadata.running_hash = receipt.digest();

        if let Some(term) = changes.successor {
            self.end_term(term);
        } else if let Some((BundleId { origin, incarnation, .. }, epoch)) = changes.admitted {
            let base = Checkpoint { order: self.executed, state: self.snapshot().digest() };
            let members = self.members.admitting(origin, incarnation, epoch, base);
            self.next_epoch =
                Some(EpochStart { members, follows: Some(self.members.epoch()), successor: None });
        }
        BatchResult { receipt, replies, keys_to_save: self.state.take_dirty_keys(), needs_sync }
    }

    /// Node ids may refer to other nodes in the next term, so all per-node state is dropped.
    fn end_term(&mut self, term: Term) {
        for saved in self.metadata.nodes.clear() {
            self.state.delete(SAVED_REPLIES, &encode(&saved));
        }
        let base = Checkpoint { order: self.executed, state: self.snapshot().digest() };
        let (follows, epoch) = (self.members.epoch(), self.members.epoch() + 1);
        self.next_epoch = Some(EpochStart {
            members: self.members.moved_to(epoch, base),
            follows: Some(follows),
            successor: Some(Box::new(Successor { term, epoch })),
        });
    }

    pub fn snapshot(&mut self) -> State {
        let salt = self.salt.map(|salt| (SALT_KEY, encode(&salt)));
        for (key, value) in [(&[][..], encode(&self.metadata))].into_iter().chain(salt) {
            if self.state.get(METADATA, key).as_deref() != Some(&value) {
                self.state.put(METADATA, key, value.into());
            }
        }
        self.state.clone()
    }

    /// Enters a later epoch if its base is the current state, and returns that state.
    pub fn enter(&mut self, start: &EpochStart) -> Option<State> {
        let (members, base) = (&start.members, start.members.base());
        let follows = members.epoch() > self.members.epoch() && base.order == self.executed;
        let state =
            follows.then(|| self.snapshot()).filter(|state| state.digest() == base.state)?;
        (self.members, self.began_cold, self.next_epoch) = (members.clone(), start.is_cold(), None);
        Some(state)
    }

    pub fn restore(&mut self, certified: &CertifiedCheckpoint, state: State) {
        self.metadata =
            state.get(METADATA, &[]).and_then(|bytes| decode(&bytes).ok()).unwrap_or_default();
        self.salt = state.get(METADATA, SALT_KEY).and_then(|bytes| decode(&bytes).ok());
        self.members = certified.certificate.members().clone();
        self.began_cold = certified.certificate.start.is_cold();
        (self.state, self.executed, self.next_epoch) = (state, certified.checkpoint().order, None);
    }

    pub fn release_saved(&mut self) {
        self.state.release_saved();
    }

    /// The agreed time stops while a cluster is down. Until it has caught up, no request runs and
    /// no node is admitted, so no later epoch begins with a stale time.
    fn has_agreed_time(&self) -> bool {
        !self.began_cold || self.metadata.nodes.fresh_readings(&self.members) >= self.quorum()
    }

    fn quorum(&self) -> usize {
        self.protocol.quorum(self.members.size())
    }

    fn execute_bundle(
        &mut self,
        bundle: &Bundle,
        verdict: &BundleVerdict,
        changes: &mut Changes,
    ) -> Option<Bytes> {
        let header = &bundle.tagged().header;
        let is_member = self.members.includes(header.id.origin, header.id.incarnation);
        if is_member && header.epoch > self.members.epoch() {
            return None;
        }
        let quorum = self.quorum();
        match bundle.contents(verdict)? {
            BundleContents::Admission(request, clock)
                if !is_member && changes.admitted.is_none() && self.has_agreed_time() =>
            {
                let nodes = &mut self.metadata.nodes;
                let epoch = nodes.admit(&self.members, quorum, header.id.origin, request, clock);
                changes.admitted = epoch.map(|epoch| (header.id, epoch));
                None
            }
            BundleContents::Clock(reading) if is_member && self.slide_window(header) => {
                changes.clock_was_read |= self.metadata.nodes.record_clock(quorum, header, reading);
                None
            }
            BundleContents::Requests(requests) if is_member && self.slide_window(header) => {
                let key = encode(&(header.id.origin, header.id.sequence));
                let saved = self.state.get(SAVED_REPLIES, &key);
                Some(saved.unwrap_or_else(|| self.run_requests(&key, &requests, changes)))
            }
            _ => None,
        }
    }

    fn run_requests(&mut self, key: &[u8], requests: &[Request], changes: &mut Changes) -> Bytes {
        let mut replies = encode(&requests.len());
        let (mut saved, may_run) = (replies.clone(), self.has_agreed_time());
        for request in requests {
            let start = replies.len();
            let runs = may_run && start < BUNDLE_REPLY_BYTES && changes.successor.is_none();
            let (outcome, wrote) = match runs {
                true => self.run_request(request, changes),
                false => (RequestOutcome::Retry, false),
            };
            encode_into(&outcome, &mut replies);
            match wrote {
                true => saved.extend_from_slice(&replies[start..]),
                false => encode_into(&RequestOutcome::Retry, &mut saved),
            }
        }
        self.state.put(SAVED_REPLIES, key, saved.into());
        replies.into()
    }

    fn run_request(&mut self, request: &Request, changes: &mut Changes) -> (RequestOutcome, bool) {
        let key = request.idempotency_key.as_ref();
        if let Some(outcome) = key.and_then(|key| idempotency::saved_outcome(key, &self.state)) {
            return (outcome, false);
        }
        let time = self.metadata.nodes.time();
        let mut transaction =
            Transaction::new(&mut self.state, &mut self.metadata.system_state, self.executed, time);
        (transaction.level, transaction.cost) = (changes.level, changes.cost);
        let mut reply = self.service.execute(request, &mut transaction);
        changes.cost = transaction.cost;
        if transaction.is_deferred && transaction.written.is_empty() {
            return (RequestOutcome::Retry, false);
        }
        changes.revision = transaction.revision.or(changes.revision);
        let wrote = !transaction.written.is_empty() || transaction.changed_system_state;
        changes.needs_sync |= transaction.time_was_read || transaction.changed_system_state;
        changes.successor = changes.successor.take().or(transaction.successor);
        changes.written.append(&mut transaction.written);
        let is_cacheable = !wrote && !transaction.time_was_read;
        reply.depends_on = if is_cacheable { transaction.read } else { Vec::new() };
        if let Some(key) = key.filter(|_| wrote) {
            self.metadata.idempotent_replies.record(key, &reply, time, &mut self.state);
        }
        (RequestOutcome::Replied(reply), wrote)
    }

    /// Deletes the replies that the origin no longer needs. Returns whether the bundle is in the
    /// window.
    fn slide_window(&mut self, header @ &BundleHeader { id, .. }: &BundleHeader) -> bool {
        let Some((forgotten, sequence_min)) = self.metadata.nodes.slide_window(header) else {
            return false;
        };
        for sequence in forgotten.take(BUNDLE_WINDOW as usize) {
            self.state.delete(SAVED_REPLIES, &encode(&(id.origin, sequence)));
        }
        id.sequence.checked_sub(sequence_min).is_some_and(|ahead| ahead < BUNDLE_WINDOW)
    }
}
