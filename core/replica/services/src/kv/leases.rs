//! Leases, and the keys that are deleted when they end.

use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::auth::Access;
use troika_operations::kv::{KeySelector, KvError, LeaseId, LeaseState};
use troika_wire::Digest;

use super::Result;
use super::mvcc::MvccStore;
use super::permissions::KeyPermissions;
use super::scan::REPLY_BUDGET;
use crate::ensure;
use crate::storage::clock::{ExpiryClock, STEP_MS_MAX};
use crate::storage::tree::BTree;
use crate::storage::{KvKey, TreeId, WriteBatch};
use crate::txn::TxnManager;

const EXPIRIES_PER_PASS_MAX: usize = 1000;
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
    clock: ExpiryClock,
    ids_generated: u64,
}

pub struct Leases {
    by_id: BTree<Lease>,
    by_deadline: BTree<LeaseId>,
    /// The attached keys, each prefixed with its lease's id.
    keys: BTree<()>,
}

impl Leases {
    pub fn new() -> Self {
        Self {
            by_id: BTree::new(TreeId::Leases),
            by_deadline: BTree::new(TreeId::Deadlines),
            keys: BTree::new(TreeId::LeasedKeys),
        }
    }

    pub fn flush(&self, batch: &mut WriteBatch) {
        self.by_id.flush(batch);
        self.by_deadline.flush(batch);
        self.keys.flush(batch);
    }

    /// Lease 0 means no lease.
    pub fn move_key(&mut self, batch: &mut WriteBatch, key: &[u8], from: LeaseId, to: LeaseId) {
        if from != to && from != 0 {
            self.keys.remove(batch, &lease_key(from, key));
        }
        if from != to && to != 0 {
            self.keys.insert(batch, lease_key(to, key), ());
        }
    }

    /// Checks that the lease exists, and that the client has this access to each of its keys.
    pub fn authorize(
        &mut self,
        batch: &WriteBatch,
        permissions: &KeyPermissions,
        access: Access,
        id: LeaseId,
    ) -> Result<()> {
        self.get(batch, id)?;
        let Some(KeySelector::Between(start, end)) = permissions.keys() else { return Ok(()) };
        // The client's keys are one range, so it is enough to check the first key and the first key
        // after that range.
        for from in [&start[..0], end] {
            if let Some(key) = self.keys_of(batch, id, Bound::Included(from)).into_iter().next() {
                permissions.require(access, &KeySelector::One(key))?;
            }
        }
        Ok(())
    }

    pub fn renew(&mut self, batch: &mut WriteBatch, id: LeaseId) -> Result<LeaseState> {
        let lease = self.get(batch, id)?;
        self.by_deadline.remove(batch, &lease.deadline_key(id));
        Ok(self.start(batch, id, lease.ttl_seconds))
    }

    pub fn inspect(
        &mut self,
        batch: &WriteBatch,
        id: LeaseId,
        keys_after: Option<Bytes>,
    ) -> Result<LeaseState> {
        let (mut state, mut bytes) = (self.get(batch, id)?.state(id, counters(batch).clock), 0);
        while let Some(first) = &keys_after
            && let after = state.keys.last().unwrap_or(first)
            && let keys = self.keys_of(batch, id, Bound::Excluded(after))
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

    /// Also returns whether there may be more.
    pub fn list(&mut self, batch: &WriteBatch, after: Option<LeaseId>) -> (Vec<LeaseId>, bool) {
        let mut ids: Vec<LeaseId> = Vec::new();
        while ids.len() < LISTED_MAX {
            let last = ids.last().copied().or(after);
            let from = last.map_or(Bound::Unbounded, |id| Bound::Excluded(lease_key(id, &[])));
            let page = self.by_id.page(batch, from);
            if page.is_empty() {
                return (ids, false);
            }
            let id_of = |name: &Bytes| name.first_chunk().copied().map(LeaseId::from_be_bytes);
            ids.extend(page.iter().map(|(name, _)| id_of(name).unwrap_or_default()));
        }
        (ids, true)
    }

    fn get(&mut self, batch: &WriteBatch, id: LeaseId) -> Result<Lease> {
        self.by_id.get(batch, &id.to_be_bytes()).ok_or(KvError::NoSuchLease)
    }

    fn start(&mut self, batch: &mut WriteBatch, id: LeaseId, ttl_seconds: u64) -> LeaseState {
        let clock = counters(batch).clock;
        let deadline_ms =
            ttl_seconds.saturating_mul(1000).saturating_add(clock.elapsed_ms + STEP_MS_MAX);
        let lease = Lease { ttl_seconds, deadline_ms };
        self.insert(batch, id, lease);
        lease.state(id, clock)
    }

    fn insert(&mut self, batch: &mut WriteBatch, id: LeaseId, lease: Lease) {
        self.by_id.insert(batch, lease_key(id, &[]), lease);
        self.by_deadline.insert(batch, lease.deadline_key(id), id);
    }

    fn keys_of(&mut self, batch: &WriteBatch, id: LeaseId, from: Bound<&[u8]>) -> Vec<Bytes> {
        let page = self.keys.page(batch, from.map(|key| lease_key(id, key))).into_iter();
        let own = page.take_while(|(name, ())| name.starts_with(&id.to_be_bytes()));
        own.map(|(name, ())| name.slice(ID_BYTES..)).collect()
    }

    fn all_keys_of(&mut self, batch: &WriteBatch, id: LeaseId) -> Vec<Bytes> {
        let mut all: Vec<Bytes> = Vec::new();
        loop {
            let after = all.last().cloned().unwrap_or_default();
            let keys = self.keys_of(batch, id, Bound::Excluded(&after));
            if keys.is_empty() {
                return all;
            }
            all.extend(keys);
        }
    }

    fn first_due(&mut self, batch: &WriteBatch) -> Option<(LeaseId, Lease)> {
        let (_, id) = self.by_deadline.page(batch, Bound::Unbounded).into_iter().next()?;
        Some((id, self.get(batch, id).ok()?))
    }
}

impl Lease {
    fn deadline_key(&self, id: LeaseId) -> Bytes {
        [self.deadline_ms.to_be_bytes(), id.to_be_bytes()].concat().into()
    }

    fn state(&self, id: LeaseId, clock: ExpiryClock) -> LeaseState {
        let left_ms = self.deadline_ms.saturating_sub(clock.elapsed_ms + STEP_MS_MAX);
        let (ttl_seconds, remaining_seconds) = (self.ttl_seconds, left_ms / 1000);
        LeaseState { id, ttl_seconds, remaining_seconds, keys: Vec::new(), has_more_keys: false }
    }
}

pub fn grant(mvcc: &mut MvccStore, mut id: LeaseId, ttl_seconds: u64) -> Result<LeaseState> {
    let (MvccStore { batch, leases, head, .. }, is_generated) = (mvcc, id == 0);
    let (mut counters, now) = (counters(batch), batch.transaction.time());
    // The clock is paused while there are no leases.
    if leases.first_due(batch).is_none() {
        counters.clock.resume(now);
    }
    while id == 0 || leases.get(batch, id).is_ok() {
        ensure(is_generated, KvError::LeaseExists)?;
        counters.ids_generated += 1;
        let digest = Digest::of("lease", &(counters.ids_generated, now));
        id = digest.0.first_chunk().map_or(0, |it| LeaseId::from_be_bytes(*it) & LeaseId::MAX);
    }
    batch.store(KvKey::LeaseClock, &counters);
    head.bytes += LEASE_BYTES;
    Ok(leases.start(batch, id, ttl_seconds))
}

pub fn revoke(mvcc: &mut MvccStore, id: LeaseId) -> Result<()> {
    let lease = mvcc.leases.get(&mvcc.batch, id)?;
    let keys = mvcc.leases.all_keys_of(&mvcc.batch, id);
    remove_lease(mvcc, id, lease, keys);
    Ok(())
}

/// Deletes the lease's keys in one revision.
fn remove_lease(mvcc: &mut MvccStore, id: LeaseId, lease: Lease, keys: Vec<Bytes>) {
    keys.into_iter().for_each(|key| mvcc.delete(key));
    mvcc.end_revision();
    mvcc.leases.by_id.remove(&mvcc.batch, &id.to_be_bytes());
    mvcc.leases.by_deadline.remove(&mvcc.batch, &lease.deadline_key(id));
    mvcc.head.bytes = mvcc.head.bytes.saturating_sub(LEASE_BYTES);
}

pub fn maintain(mvcc: &mut MvccStore) {
    let (mut counters, now) = (counters(&mvcc.batch), mvcc.batch.transaction.time());
    if mvcc.leases.first_due(&mvcc.batch).is_none() {
        return;
    }
    if counters.clock.advance(now) {
        mvcc.batch.store(KvKey::LeaseClock, &counters);
    }
    let (mut manager, now_ms) = (TxnManager::open(&mvcc.batch), counters.clock.elapsed_ms);
    for _ in 0..EXPIRIES_PER_PASS_MAX {
        let due = mvcc.leases.first_due(&mvcc.batch);
        let Some((id, lease)) = due.filter(|(_, lease)| lease.deadline_ms < now_ms) else { break };
        let keys = mvcc.leases.all_keys_of(&mvcc.batch, id);
        if manager.resolve_plain_write(&mut mvcc.batch, TxnManager::OLDEST, &keys).is_ok() {
            remove_lease(mvcc, id, lease, keys);
        } else {
            // A prepared transaction has locked one of the keys. Requeue the lease, so that others
            // can expire.
            mvcc.leases.by_deadline.remove(&mvcc.batch, &lease.deadline_key(id));
            mvcc.leases.insert(&mut mvcc.batch, id, Lease { deadline_ms: now_ms, ..lease });
        }
    }
    manager.flush(&mut mvcc.batch);
}

fn counters(batch: &WriteBatch) -> Counters {
    batch.peek(KvKey::LeaseClock).unwrap_or_default()
}

fn lease_key(id: LeaseId, key: &[u8]) -> Bytes {
    [&id.to_be_bytes(), key].concat().into()
}
