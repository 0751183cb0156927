//! The state machine: what one batch does to the state.
//!
//! Each Troxy's window, its saved replies, the time and the running hash live in the state beside
//! the service's keys, so a checkpoint covers them and a state transfer brings them along.

mod nodes;
mod once;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{State, Table};
use troika_wire::bundle::{Batch, Bundle, BundleHeader, BundleId, Contents, Genuine};
use troika_wire::codec::{decode, encode, encode_into};
use troika_wire::envelope::{Outcome, Request};
use troika_wire::epoch::{EpochStart, Position};
use troika_wire::level::Level;
use troika_wire::limits::{BUNDLE_REPLY_BYTES, BUNDLE_WINDOW};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::Checkpoint;
use troika_wire::receipt::{Receipt, Written};
use troika_wire::term::{Successor, Term};
use troika_wire::{Digest, Epoch, Membership, OrderNumber, Protocol};

use self::nodes::Nodes;
use self::once::OnceReplies;
use crate::{Service, SystemState, Transaction};

/// The encoded [`Memory`], as of the last snapshot, and the salt if there is one.
const MEMORY: Table = Table(1);
const SALT_KEY: &[u8] = b"salt";
/// For each executed bundle in its Troxy's window, what a duplicate is answered with.
const SAVED_REPLIES: Table = Table(2);

pub struct Machine<S> {
    service: S,
    protocol: Protocol,
    members: Membership,
    began_cold: bool,
    state: State,
    executed: OrderNumber,
    memory: Memory,
    /// Of the keys of all encrypted bundles. A broker sees the state's digest, and could otherwise
    /// test guesses at a request against it.
    salt: Option<Digest>,
    /// Set by an admission, or by the end of the term. Nothing after it is executed in this epoch.
    ending: Option<EpochStart>,
}

/// What changes with nearly every batch, and so is put in the state only for a snapshot.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    running_hash: Digest,
    nodes: Nodes,
    once: OnceReplies,
    regime: SystemState,
}

pub struct Effect {
    pub receipt: Receipt,
    /// Those that the receipt names.
    pub replies: Vec<Bytes>,
    pub keys_to_save: usize,
    /// A client may learn of something that this batch changed.
    pub must_last: bool,
}

#[derive(Default)]
struct Changes {
    written: Vec<Bytes>,
    revision: Option<u64>,
    effort: u64,
    time_was_read: bool,
    clock_was_read: bool,
    has_ruled: bool,
    admitted: Option<(BundleId, Epoch)>,
    successor: Option<Term>,
    /// As the batch began.
    level: Level,
}

impl<S: Service> Machine<S> {
    pub fn new(
        service: S,
        protocol: Protocol,
        landmark: &CertifiedCheckpoint,
        state: State,
    ) -> Self {
        let members = landmark.certificate.members().clone();
        let mut machine = Self {
            service,
            protocol,
            members,
            began_cold: false,
            state: state.clone(),
            executed: 0,
            memory: Memory::default(),
            salt: None,
            ending: None,
        };
        machine.restore(landmark, state);
        machine
    }

    pub fn position(&self) -> Position {
        Position { epoch: self.members.epoch(), order: self.executed }
    }

    pub fn ending(&self) -> Option<&EpochStart> {
        self.ending.as_ref()
    }

    /// The cluster's level and the service's, if that is too low. Then nothing may be executed.
    pub fn outdated(&self) -> Option<(Level, Level)> {
        Some((self.memory.regime.level, self.service.level()))
            .filter(|(cluster, own)| cluster > own)
    }

    pub fn execute(&mut self, batch: &Batch, genuine: &[Genuine]) -> Effect {
        self.executed += 1;
        let mut changes = Changes { level: self.memory.regime.level, ..Changes::default() };
        let (mut digests, mut replies) = (Vec::new(), Vec::new());
        for (bundle, genuine) in batch.bundles().iter().zip(genuine) {
            if let Genuine::Encrypted(key) = genuine {
                self.salt = Some(Digest::of("salt", &(self.salt, key)));
            }
            if let Some(bytes) = self.execute_bundle(bundle, genuine, &mut changes) {
                digests.push((bundle.id(), Digest::of_bytes(&bytes)));
                replies.push(bytes);
            }
        }
        let time = self.memory.nodes.time();
        self.memory.once.expire(time, &mut self.state);
        if changes.clock_was_read && self.knows_the_time() {
            let regime = &mut self.memory.regime;
            regime.exports.tend(time, &mut self.state);
            let mut transaction = Transaction::new(&mut self.state, regime, self.executed, time);
            transaction.level = changes.level;
            self.service.tend(&mut transaction);
            changes.written.append(&mut transaction.written);
            changes.revision = transaction.revision.or(changes.revision);
        }

        let Changes { mut written, time_was_read, has_ruled, admitted, successor, .. } = changes;
        written.sort_unstable();
        written.dedup();
        let must_last = !written.is_empty() || time_was_read || has_ruled;
        let receipt = Receipt {
            epoch: self.members.epoch(),
            order: self.executed,
            replies: digests,
            written: Written::of(written, changes.revision),
            previous: self.memory.running_hash,
        };
        self.memory.running_hash = receipt.digest();

        if let Some(term) = successor {
            self.end_term(term);
        } else if let Some((BundleId { origin, incarnation, .. }, epoch)) = admitted {
            let base = Checkpoint { order: self.executed, state: self.snapshot().digest() };
            let members = self.members.admitting(origin, incarnation, epoch, base);
            self.ending =
                Some(EpochStart { members, follows: Some(self.members.epoch()), successor: None });
        }
        Effect { receipt, replies, keys_to_save: self.state.take_backlog(), must_last }
    }

    /// Node ids may mean other nodes in the next term, so all that is known by id is dropped.
    fn end_term(&mut self, term: Term) {
        for saved in self.memory.nodes.forget_all() {
            self.state.delete(SAVED_REPLIES, &encode(&saved));
        }
        let base = Checkpoint { order: self.executed, state: self.snapshot().digest() };
        let (follows, epoch) = (self.members.epoch(), self.members.epoch() + 1);
        self.ending = Some(EpochStart {
            members: self.members.moved_to(epoch, base),
            follows: Some(follows),
            successor: Some(Box::new(Successor { term, epoch })),
        });
    }

    pub fn snapshot(&mut self) -> State {
        let salt = self.salt.map(|salt| (SALT_KEY, encode(&salt)));
        for (key, value) in [(&[][..], encode(&self.memory))].into_iter().chain(salt) {
            if self.state.get(MEMORY, key).as_deref() != Some(&value) {
                self.state.put(MEMORY, key, value.into());
            }
        }
        self.state.clone()
    }

    /// Goes on into a later epoch if it starts from this very state, and returns that.
    pub fn enter(&mut self, start: &EpochStart) -> Option<State> {
        let (members, base) = (&start.members, start.members.base());
        let follows = members.epoch() > self.members.epoch() && base.order == self.executed;
        let state =
            follows.then(|| self.snapshot()).filter(|state| state.digest() == base.state)?;
        (self.members, self.began_cold, self.ending) = (members.clone(), start.is_cold(), None);
        Some(state)
    }

    pub fn restore(&mut self, landmark: &CertifiedCheckpoint, state: State) {
        self.memory =
            state.get(MEMORY, &[]).and_then(|bytes| decode(&bytes).ok()).unwrap_or_default();
        self.salt = state.get(MEMORY, SALT_KEY).and_then(|bytes| decode(&bytes).ok());
        self.members = landmark.certificate.members().clone();
        self.began_cold = landmark.certificate.start.is_cold();
        (self.state, self.executed, self.ending) = (state, landmark.checkpoint().order, None);
    }

    pub fn release_saved(&mut self) {
        self.state.release_saved();
    }

    /// The agreed time stands still while a cluster is down. Until it has caught up nothing runs,
    /// and nobody is admitted, so no later epoch begins with a stale time.
    fn knows_the_time(&self) -> bool {
        !self.began_cold || self.memory.nodes.fresh_readings(&self.members) >= self.quorum()
    }

    fn quorum(&self) -> usize {
        self.protocol.quorum(self.members.size())
    }

    fn execute_bundle(
        &mut self,
        bundle: &Bundle,
        genuine: &Genuine,
        changes: &mut Changes,
    ) -> Option<Bytes> {
        let header = &bundle.seal().header;
        let is_member = self.members.includes(header.id.origin, header.id.incarnation);
        if is_member && header.epoch > self.members.epoch() {
            return None;
        }
        let quorum = self.quorum();
        match bundle.contents(genuine)? {
            Contents::Admission(application, clock)
                if !is_member && changes.admitted.is_none() && self.knows_the_time() =>
            {
                let epoch = self.memory.nodes.admit(
                    &self.members,
                    quorum,
                    header.id.origin,
                    application,
                    clock,
                );
                changes.admitted = epoch.map(|epoch| (header.id, epoch));
                None
            }
            Contents::Clock(reading) if is_member && self.slide_window(header) => {
                changes.clock_was_read |= self.memory.nodes.read_clock(quorum, header, reading);
                None
            }
            Contents::Requests(requests) if is_member && self.slide_window(header) => {
                let key = encode(&(header.id.origin, header.id.sequence));
                Some(
                    self.state
                        .get(SAVED_REPLIES, &key)
                        .unwrap_or_else(|| self.run_all(&key, &requests, changes)),
                )
            }
            _ => None,
        }
    }

    fn run_all(&mut self, key: &[u8], requests: &[Request], changes: &mut Changes) -> Bytes {
        let mut replies = encode(&requests.len());
        let (mut saved, may_run) = (replies.clone(), self.knows_the_time());
        for request in requests {
            let start = replies.len();
            let (outcome, wrote) =
                match may_run && start < BUNDLE_REPLY_BYTES && changes.successor.is_none() {
                    true => self.run(request, changes),
                    false => (Outcome::AskAgain, false),
                };
            encode_into(&outcome, &mut replies);
            match wrote {
                true => saved.extend_from_slice(&replies[start..]),
                false => encode_into(&Outcome::AskAgain, &mut saved),
            }
        }
        self.state.put(SAVED_REPLIES, key, saved.into());
        replies.into()
    }

    fn run(&mut self, request: &Request, changes: &mut Changes) -> (Outcome, bool) {
        if let Some(outcome) =
            request.once.as_ref().and_then(|once| once::earlier_outcome(once, &self.state))
        {
            return (outcome, false);
        }
        let time = self.memory.nodes.time();
        let mut transaction =
            Transaction::new(&mut self.state, &mut self.memory.regime, self.executed, time);
        (transaction.level, transaction.effort) = (changes.level, changes.effort);
        let mut reply = self.service.execute(request, &mut transaction);
        changes.effort = transaction.effort;
        if transaction.is_put_off && transaction.written.is_empty() {
            return (Outcome::AskAgain, false);
        }
        changes.revision = transaction.revision.or(changes.revision);
        let Transaction { read, mut written, time_was_read, has_ruled, successor, .. } =
            transaction;
        let wrote = !written.is_empty() || has_ruled;
        changes.has_ruled |= has_ruled;
        changes.successor = changes.successor.take().or(successor);
        reply.depends_on = if wrote || time_was_read { Vec::new() } else { read };
        if let Some(once) = request.once.as_ref().filter(|_| wrote) {
            self.memory.once.remember(once, &reply, time, &mut self.state);
        }
        changes.written.append(&mut written);
        changes.time_was_read |= time_was_read;
        (Outcome::Replied(reply), wrote)
    }

    /// Forgets what the origin will not ask again. Returns whether the bundle is in the window.
    fn slide_window(&mut self, header @ &BundleHeader { id, .. }: &BundleHeader) -> bool {
        let Some((forgotten, floor)) = self.memory.nodes.slide_window(header) else { return false };
        for sequence in forgotten.take(BUNDLE_WINDOW as usize) {
            self.state.delete(SAVED_REPLIES, &encode(&(id.origin, sequence)));
        }
        id.sequence.checked_sub(floor).is_some_and(|ahead| ahead < BUNDLE_WINDOW)
    }
}
