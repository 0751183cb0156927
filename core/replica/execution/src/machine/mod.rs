//! The state machine: applies one batch to the state.
//!
//! Each Troxy's window, its saved replies, the time and the running hash are stored next to the
//! service's keys, so checkpoints and state transfers include them.

mod format_1;
mod idempotency;
mod nodes;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{Keyspace, Snapshot, State, is_of_format_1};
use troika_wire::bundle::{
    Batch, Bundle, BundleContents, BundleHeader, BundleId, BundleVerdict, UnixMs,
};
use troika_wire::codec::{decode, encode, encode_into};
use troika_wire::envelope::{Request, RequestOutcome};
use troika_wire::epoch::{EpochStart, Position};
use troika_wire::level::{LEVEL_MIN, Level};
use troika_wire::limits::{BUNDLE_REPLY_BYTES, BUNDLE_WINDOW};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::Checkpoint;
use troika_wire::receipt::{Receipt, WrittenKeys};
use troika_wire::term::{Successor, Term};
use troika_wire::{Digest, Epoch, Membership, OrderNumber, Protocol, ReplicaContext};

pub use self::format_1::import_format_1;
use self::idempotency::IdempotentReplies;
use self::nodes::NodeTable;
use crate::budget::{BatchBudget, Debt, REQUEST_WORK_MAX};
use crate::{Service, SystemState, Transaction};

/// The encoded [`Metadata`], as of the last snapshot, and the salt if there is one.
const METADATA: Keyspace = Keyspace(1);
const SALT_KEY: &[u8] = b"salt";
/// The replies for duplicates of each executed bundle that is still in its Troxy's window.
const SAVED_REPLIES: Keyspace = Keyspace(2);

pub struct StateMachine<S> {
    service: S,
    protocol: Protocol,
    members: Membership,
    began_cold: bool,
    checkpoint_interval: u64,
    /// No epoch has begun in this format yet.
    is_from_format_1: bool,
    state: State,
    /// Of the current state, if one was taken.
    snapshot: Option<Snapshot>,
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
    debt: Debt,
}

pub struct BatchResult {
    pub receipt: Receipt,
    /// The replies whose digests are in the receipt.
    pub replies: Vec<Bytes>,
    /// The clock readings in the batch, if background work remains after them.
    pub backlog_after: Vec<BundleId>,
    /// A deadline that may come before the next regular clock reading.
    pub reading_wanted_at: Option<UnixMs>,
    /// Whether a client may observe a change by this batch, which must then be durable first.
    pub needs_sync: bool,
}

#[derive(Default)]
struct Changes {
    written: Vec<Bytes>,
    wrote_unlisted_keys: bool,
    revision: Option<u64>,
    budget: BatchBudget,
    /// See [`Transaction::cost`].
    cost: u64,
    /// A request read the time or changed the system state.
    needs_sync: bool,
    clock_readings: Vec<BundleId>,
    admitted: Option<(BundleId, Epoch)>,
    successor: Option<Term>,
    /// The level when the batch began.
    level: Level,
}

impl<S: Service> StateMachine<S> {
    pub fn new(
        service: S,
        context: &ReplicaContext,
        start: &CertifiedCheckpoint,
        state: Snapshot,
    ) -> Self {
        let members = start.certificate.members().clone();
        let mut machine = Self {
            service,
            protocol: context.protocol,
            checkpoint_interval: context.settings.checkpoint_interval,
            is_from_format_1: false,
            snapshot: None,
            members,
            began_cold: false,
            state: state.to_state(),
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
        (self.executed, self.snapshot) = (self.executed + 1, None);
        let budget =
            BatchBudget::new(std::mem::take(&mut self.metadata.debt), self.state.unsealed_bytes());
        let mut changes =
            Changes { level: self.metadata.system_state.level, budget, ..Changes::default() };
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
        let (has_clock_reading, mut has_backlog) = (!changes.clock_readings.is_empty(), false);
        let mut reading_wanted_at = None;
        if has_clock_reading && self.has_agreed_time() {
            let system_state = &mut self.metadata.system_state;
            system_state.exports.end_abandoned(time, &mut self.state);
            let mut transaction =
                Transaction::new(&mut self.state, system_state, self.executed, time);
            transaction.level = changes.level;
            self.service.maintain(&mut transaction);
            changes.written.append(&mut transaction.written);
            changes.revision = transaction.revision.or(changes.revision);
            changes.wrote_unlisted_keys |= transaction.has_unlisted_writes();
            reading_wanted_at = transaction.reading_wanted_at;
            has_backlog = transaction.has_backlog || self.state.has_much_to_merge();
        }
        self.state.end_batch(has_clock_reading);
        self.metadata.debt = changes.budget.debt;

        let mut written = changes.written;
        written.sort_unstable();
        written.dedup();
        let needs_sync = !written.is_empty() || changes.needs_sync;
        let receipt = Receipt {
            epoch: self.members.epoch(),
            order: self.executed,
            replies: digests,
            written: if changes.wrote_unlisted_keys {
                WrittenKeys::Any
            } else {
                WrittenKeys::new(written, changes.revision)
            },
            previous: self.metadata.running_hash,
        };
        self.metadata.running_hash = receipt.digest();

        if let Some(term) = changes.successor {
            self.end_term(term);
        } else if let Some((BundleId { origin, incarnation, .. }, epoch)) = changes.admitted {
            let base = Checkpoint { order: self.executed, state: self.seal().digest() };
            let members = self.members.admitting(origin, incarnation, epoch, base);
            self.next_epoch =
                Some(EpochStart { members, follows: Some(self.members.epoch()), successor: None });
        } else if self.executed.is_multiple_of(self.checkpoint_interval) {
            self.seal();
        }
        let backlog_after = if has_backlog { changes.clock_readings } else { Vec::new() };
        BatchResult { receipt, replies, backlog_after, reading_wanted_at, needs_sync }
    }

    /// Node ids may refer to other nodes in the next term, so all per-node state is dropped.
    fn end_term(&mut self, term: Term) {
        for saved in self.metadata.nodes.clear() {
            self.state.delete(SAVED_REPLIES, encode(&saved).into());
        }
        let base = Checkpoint { order: self.executed, state: self.seal().digest() };
        let (follows, epoch) = (self.members.epoch(), self.members.epoch() + 1);
        self.next_epoch = Some(EpochStart {
            members: self.members.moved_to(epoch, base),
            follows: Some(follows),
            successor: Some(Box::new(Successor { term, epoch })),
        });
    }

    /// Replicas call this at different positions, so it does not change the state.
    pub fn snapshot(&mut self) -> Snapshot {
        let take = || seal_with(&self.metadata, self.salt, &mut self.state.clone());
        self.snapshot.get_or_insert_with(take).clone()
    }

    fn seal(&mut self) -> Snapshot {
        self.snapshot.insert(seal_with(&self.metadata, self.salt, &mut self.state)).clone()
    }

    /// Enters a later epoch if its base is the current state, and returns that state.
    pub fn enter(&mut self, start: &EpochStart) -> Option<Snapshot> {
        let (members, base) = (&start.members, start.members.base());
        let follows = members.epoch() > self.members.epoch() && base.order == self.executed;
        // A digest of format 1 cannot be checked here. The first cold start compares the states.
        let is_replayed = self.is_from_format_1 && is_of_format_1(base.state);
        let state = follows
            .then(|| self.snapshot())
            .filter(|state| is_replayed || state.digest() == base.state)?;
        (self.members, self.began_cold, self.next_epoch) = (members.clone(), start.is_cold(), None);
        (self.state, self.is_from_format_1) = (state.to_state(), is_replayed);
        Some(state)
    }

    pub fn restore(&mut self, certified: &CertifiedCheckpoint, snapshot: Snapshot) {
        let (state, Checkpoint { order, state: digest }) =
            (snapshot.to_state(), certified.checkpoint());
        self.metadata =
            state.get(METADATA, &[]).and_then(|bytes| decode(&bytes).ok()).unwrap_or_default();
        self.salt = state.get(METADATA, SALT_KEY).and_then(|bytes| decode(&bytes).ok());
        self.members = certified.certificate.members().clone();
        self.began_cold = certified.certificate.start.is_cold();
        self.is_from_format_1 = is_of_format_1(digest) || digest == Digest::default();
        (self.state, self.snapshot, self.executed, self.next_epoch) = (state, None, order, None);
    }

    pub fn store(&self) -> &troika_store::Store {
        self.state.store()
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
                let is_new = self.metadata.nodes.record_clock(quorum, header, reading);
                changes.clock_readings.extend(is_new.then_some(header.id));
                None
            }
            BundleContents::Requests(requests) if is_member && self.slide_window(header) => {
                let key = encode(&(header.id.origin, header.id.sequence));
                let saved = self.state.get(SAVED_REPLIES, &key);
                Some(saved.unwrap_or_else(|| self.run_requests(key.into(), &requests, changes)))
            }
            _ => None,
        }
    }

    fn run_requests(&mut self, key: Bytes, requests: &[Request], changes: &mut Changes) -> Bytes {
        // Both are encoded lists of outcomes.
        let (mut outcomes, mut saved) = (encode(&requests.len()), encode(&requests.len()));
        let may_run = self.has_agreed_time();
        for request in requests {
            let runs =
                may_run && outcomes.len() < BUNDLE_REPLY_BYTES && changes.successor.is_none();
            let (outcome, wrote) = match runs {
                true => self.run_request(request, changes),
                false => (RequestOutcome::Retry, false),
            };
            encode_into(if wrote { &outcome } else { &RequestOutcome::Retry }, &mut saved);
            encode_into(&outcome, &mut outcomes);
        }
        // Both are kept and counted by their length, so they must hold no spare capacity.
        self.state.put_new(SAVED_REPLIES, key, Bytes::copy_from_slice(&saved));
        Bytes::copy_from_slice(&outcomes)
    }

    fn run_request(&mut self, request: &Request, changes: &mut Changes) -> (RequestOutcome, bool) {
        let key = request.idempotency_key.as_ref();
        if let Some(outcome) = key.and_then(|key| idempotency::saved_outcome(key, &self.state)) {
            return (outcome, false);
        }
        // Release 0.1.0 had no budget, and its log must be replayed as it ran.
        let limit = changes.budget.limit(request.credential, self.state.unsealed_bytes());
        let limit = if changes.level < LEVEL_MIN { Some(REQUEST_WORK_MAX) } else { limit };
        let Some(limit) = limit else { return (RequestOutcome::Retry, false) };
        let time = self.metadata.nodes.time();
        let mut transaction =
            Transaction::new(&mut self.state, &mut self.metadata.system_state, self.executed, time);
        (transaction.level, transaction.cost, transaction.work_limit) =
            (changes.level, changes.cost, limit);
        let start = transaction.savepoint();
        let mut reply = self.service.execute(request, &mut transaction);
        changes.cost = transaction.cost;
        if transaction.ran_out.get()
            && limit < REQUEST_WORK_MAX
            && !transaction.changed_system_state
        {
            changes.budget.record_failed_attempt(request.credential, transaction.work());
            transaction.roll_back(start);
            return (RequestOutcome::Retry, false);
        }
        changes.budget.record(request.credential, transaction.work());
        if transaction.is_deferred && transaction.written.is_empty() {
            return (RequestOutcome::Retry, false);
        }
        changes.revision = transaction.revision.or(changes.revision);
        let wrote = !transaction.written.is_empty() || transaction.changed_system_state;
        changes.needs_sync |= transaction.time_was_read || transaction.changed_system_state;
        changes.wrote_unlisted_keys |= transaction.has_unlisted_writes();
        changes.successor = changes.successor.take().or(transaction.successor);
        changes.written.append(&mut transaction.written);
        let is_cacheable = !wrote && !transaction.time_was_read;
        reply.depends_on = if is_cacheable { transaction.read } else { Vec::new() };
        if let Some(key) = key.filter(|_| wrote && !transaction.is_unfinished) {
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
            self.state.delete(SAVED_REPLIES, encode(&(id.origin, sequence)).into());
        }
        id.sequence.checked_sub(sequence_min).is_some_and(|ahead| ahead < BUNDLE_WINDOW)
    }
}

fn seal_with(metadata: &Metadata, salt: Option<Digest>, state: &mut State) -> Snapshot {
    let salt = salt.map(|salt| (SALT_KEY, encode(&salt)));
    for (key, value) in [(&[][..], encode(metadata))].into_iter().chain(salt) {
        if state.get(METADATA, key).as_deref() != Some(&value) {
            state.put(METADATA, key.into(), value.into());
        }
    }
    state.seal()
}
