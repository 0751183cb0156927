//! Leases, and the keys that end with them.

use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::{Keys, LeaseId, LeaseState, Refusal};
use troika_operations::site::Access;
use troika_wire::Digest;

use super::clock::{Clock, STEP_MS_MAX};
use super::rights::Rights;
use super::scan::REPLY_BUDGET;
use super::shelf::{Forest, Shelf, Slot};
use super::space::Space;
use super::tree::Tree;
use super::txn::Desk;

const EXPIRIES_PER_TENDING_MAX: usize = 1000;
const LISTED_MAX: usize = 16 * 1024;
const LEASE_BYTES: u64 = 64;
const ID_BYTES: usize = size_of::<LeaseId>();

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Lease {
    ttl_seconds: u64,
    deadline_ms: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Counters {
    clock: Clock,
    ids_drawn: u64,
}

pub struct Leases {
    by_id: Tree<Lease>,
    by_deadline: Tree<LeaseId>,
    /// Each behind its lease's id.
    keys: Tree<()>,
}

impl Leases {
    pub fn new() -> Self {
        Self {
            by_id: Tree::new(Forest::Leases),
            by_deadline: Tree::new(Forest::Deadlines),
            keys: Tree::new(Forest::LeasedKeys),
        }
    }

    pub fn flush(&self, shelf: &mut Shelf) {
        self.by_id.flush(shelf);
        self.by_deadline.flush(shelf);
        self.keys.flush(shelf);
    }

    /// Lease 0 is none.
    pub fn move_key(&mut self, shelf: &mut Shelf, key: &[u8], from: LeaseId, to: LeaseId) {
        if from != to && from != 0 {
            self.keys.remove(shelf, &behind(from, key));
        }
        if from != to && to != 0 {
            self.keys.insert(shelf, behind(to, key), ());
        }
    }

    /// That the lease exists, and that the client has this access to each of its keys.
    pub fn require(
        &mut self,
        shelf: &Shelf,
        rights: &Rights,
        access: Access,
        id: LeaseId,
    ) -> Result<(), Refusal> {
        self.get(shelf, id)?;
        let Some(Keys::Between(start, end)) = rights.keys() else { return Ok(()) };
        // The client's keys are one range, so any other is the first of all or the first beyond.
        for from in [&start[..0], end] {
            if let Some(key) = self.keys_of(shelf, id, Bound::Included(from)).into_iter().next() {
                rights.require(access, &Keys::One(key))?;
            }
        }
        Ok(())
    }

    pub fn renew(&mut self, shelf: &mut Shelf, id: LeaseId) -> Result<LeaseState, Refusal> {
        let lease = self.get(shelf, id)?;
        self.by_deadline.remove(shelf, &lease.place(id));
        Ok(self.start(shelf, id, lease.ttl_seconds))
    }

    pub fn inspect(
        &mut self,
        shelf: &Shelf,
        id: LeaseId,
        keys_after: Option<Bytes>,
    ) -> Result<LeaseState, Refusal> {
        let (mut state, mut bytes) = (self.get(shelf, id)?.state(id, counters(shelf).clock), 0);
        while let Some(first) = &keys_after
            && let after = state.keys.last().unwrap_or(first)
            && let keys = self.keys_of(shelf, id, Bound::Excluded(after))
            && !keys.is_empty()
        {
            if bytes >= REPLY_BUDGET {
                return Ok(LeaseState { has_more_keys: true, ..state });
            }
            bytes += keys.iter().map(|key| key.len() + ID_BYTES).sum::<usize>();
            state.keys.extend(keys);
        }
        Ok(state)
    }

    /// Returns whether there may be more, too.
    pub fn list(&mut self, shelf: &Shelf, after: Option<LeaseId>) -> (Vec<LeaseId>, bool) {
        let mut ids: Vec<LeaseId> = Vec::new();
        while ids.len() < LISTED_MAX {
            let last = ids.last().copied().or(after);
            let from = last.map_or(Bound::Unbounded, |id| Bound::Excluded(behind(id, &[])));
            let page = self.by_id.page(shelf, from);
            if page.is_empty() {
                return (ids, false);
            }
            let id_of = |name: &Bytes| name.first_chunk().copied().map(LeaseId::from_be_bytes);
            ids.extend(page.iter().map(|(name, _)| id_of(name).unwrap_or_default()));
        }
        (ids, true)
    }

    fn get(&mut self, shelf: &Shelf, id: LeaseId) -> Result<Lease, Refusal> {
        self.by_id.get(shelf, &id.to_be_bytes()).ok_or(Refusal::NoSuchLease)
    }

    fn start(&mut self, shelf: &mut Shelf, id: LeaseId, ttl_seconds: u64) -> LeaseState {
        let clock = counters(shelf).clock;
        let deadline_ms =
            ttl_seconds.saturating_mul(1000).saturating_add(clock.elapsed_ms + STEP_MS_MAX);
        let lease = Lease { ttl_seconds, deadline_ms };
        self.insert(shelf, id, lease);
        lease.state(id, clock)
    }

    fn insert(&mut self, shelf: &mut Shelf, id: LeaseId, lease: Lease) {
        self.by_id.insert(shelf, behind(id, &[]), lease);
        self.by_deadline.insert(shelf, lease.place(id), id);
    }

    fn keys_of(&mut self, shelf: &Shelf, id: LeaseId, from: Bound<&[u8]>) -> Vec<Bytes> {
        let page = self.keys.page(shelf, from.map(|key| behind(id, key))).into_iter();
        let own = page.take_while(|(name, ())| name.starts_with(&id.to_be_bytes()));
        own.map(|(name, ())| name.slice(ID_BYTES..)).collect()
    }

    fn all_keys_of(&mut self, shelf: &Shelf, id: LeaseId) -> Vec<Bytes> {
        let mut all: Vec<Bytes> = Vec::new();
        loop {
            let after = all.last().cloned().unwrap_or_default();
            let keys = self.keys_of(shelf, id, Bound::Excluded(&after));
            if keys.is_empty() {
                return all;
            }
            all.extend(keys);
        }
    }

    fn first_due(&mut self, shelf: &Shelf) -> Option<(LeaseId, Lease)> {
        let (_, id) = self.by_deadline.page(shelf, Bound::Unbounded).into_iter().next()?;
        Some((id, self.get(shelf, id).ok()?))
    }
}

impl Lease {
    fn place(&self, id: LeaseId) -> Bytes {
        [self.deadline_ms.to_be_bytes(), id.to_be_bytes()].concat().into()
    }

    fn state(&self, id: LeaseId, clock: Clock) -> LeaseState {
        LeaseState {
            id,
            ttl_seconds: self.ttl_seconds,
            remaining_seconds: self.deadline_ms.saturating_sub(clock.elapsed_ms + STEP_MS_MAX)
                / 1000,
            keys: Vec::new(),
            has_more_keys: false,
        }
    }
}

pub fn grant(space: &mut Space, mut id: LeaseId, ttl_seconds: u64) -> Result<LeaseState, Refusal> {
    let (Space { shelf, leases, head, .. }, is_drawn) = (space, id == 0);
    let (mut counters, now) = (counters(shelf), shelf.transaction.time());
    // The clock rests while there is no lease.
    if leases.first_due(shelf).is_none() {
        counters.clock.resume(now);
    }
    while id == 0 || leases.get(shelf, id).is_ok() {
        if !is_drawn {
            return Err(Refusal::LeaseExists);
        }
        counters.ids_drawn += 1;
        let digest = Digest::of("lease", &(counters.ids_drawn, now));
        id =
            digest.0.first_chunk().map_or(0, |bytes| LeaseId::from_be_bytes(*bytes) & LeaseId::MAX);
    }
    shelf.store(Slot::LeaseClock, &counters);
    head.bytes += LEASE_BYTES;
    Ok(leases.start(shelf, id, ttl_seconds))
}

pub fn revoke(space: &mut Space, id: LeaseId) -> Result<(), Refusal> {
    let lease = space.leases.get(&space.shelf, id)?;
    let keys = space.leases.all_keys_of(&space.shelf, id);
    end(space, id, lease, keys);
    Ok(())
}

/// Its keys go in one revision.
fn end(space: &mut Space, id: LeaseId, lease: Lease, keys: Vec<Bytes>) {
    keys.into_iter().for_each(|key| space.delete(key));
    space.end_revision();
    space.leases.by_id.remove(&space.shelf, &id.to_be_bytes());
    space.leases.by_deadline.remove(&space.shelf, &lease.place(id));
    space.head.bytes = space.head.bytes.saturating_sub(LEASE_BYTES);
}

pub fn tend(space: &mut Space) {
    let (mut counters, now) = (counters(&space.shelf), space.shelf.transaction.time());
    if space.leases.first_due(&space.shelf).is_none() {
        return;
    }
    if counters.clock.follow(now) {
        space.shelf.store(Slot::LeaseClock, &counters);
    }
    let (mut desk, now_ms) = (Desk::open(&space.shelf), counters.clock.elapsed_ms);
    for _ in 0..EXPIRIES_PER_TENDING_MAX {
        let due = space.leases.first_due(&space.shelf);
        let Some((id, lease)) = due.filter(|(_, lease)| lease.deadline_ms < now_ms) else { break };
        let keys = space.leases.all_keys_of(&space.shelf, id);
        if desk.make_way(&mut space.shelf, Desk::OLDEST, &keys).is_ok() {
            end(space, id, lease, keys);
        } else {
            // A prepared transaction holds one of them. The leases behind this one need not wait.
            space.leases.by_deadline.remove(&space.shelf, &lease.place(id));
            space.leases.insert(&mut space.shelf, id, Lease { deadline_ms: now_ms, ..lease });
        }
    }
    desk.flush(&mut space.shelf);
}

fn counters(shelf: &Shelf) -> Counters {
    shelf.load(Slot::LeaseClock).unwrap_or_default()
}

fn behind(id: LeaseId, key: &[u8]) -> Bytes {
    [&id.to_be_bytes(), key].concat().into()
}
