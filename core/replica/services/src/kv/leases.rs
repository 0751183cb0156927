//! Leases, and the keys that are deleted when they end.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::auth::Access;
use troika_operations::kv::{KeySelector, KvError, LeaseId, LeaseState, key_after};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use super::Result;
use super::deletions::{Plan, Target};
use super::mvcc::MvccStore;
use super::permissions::KeyPermissions;
use super::scan::REPLY_BUDGET;
use crate::ensure;
use crate::storage::clock::{ExpiryClock, STEP_MS_MAX};
use crate::storage::{Key, WriteBatch};
use crate::txn::TxnManager;

const EXPIRIES_PER_PASS_MAX: usize = 1000;
const LISTED_MAX: usize = 16 * 1024;
const LEASE_BYTES: u64 = 64;
/// A lease does not end early if the nodes' clocks agree this closely.
const CLOCK_ERROR_MS: u64 = 500;
/// A longer step of the agreed time means that a clock reading was lost to an outage.
const OUTAGE_STEP_MS: u64 = 1500;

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

impl Lease {
    fn state(&self, batch: &WriteBatch, id: LeaseId) -> LeaseState {
        // The margin, and what the clock lags on average.
        let extra_ms = if batch.is_level_3() { STEP_MS_MAX } else { 2 * CLOCK_ERROR_MS };
        let left_ms = self.deadline_ms.saturating_sub(counters(batch).clock.elapsed_ms + extra_ms);
        let ttl_seconds = self.ttl_seconds;
        let remaining_seconds = ttl_seconds.min(left_ms / 1000);
        LeaseState { id, ttl_seconds, remaining_seconds, keys: Vec::new(), has_more_keys: false }
    }
}

/// Lease 0 means no lease.
pub fn move_key(batch: &mut WriteBatch, key: &[u8], from: LeaseId, to: LeaseId) {
    if from != to && from != 0 {
        batch.delete_present(Key::Leased(from, key), 0);
    }
    if from != to && to != 0 {
        batch.store_new(Key::Leased(to, key), &());
    }
}

/// Checks that the lease exists, and that the client has this access to each of its keys.
pub fn authorize(
    batch: &WriteBatch,
    permissions: &KeyPermissions,
    access: Access,
    id: LeaseId,
) -> Result<()> {
    get(batch, id)?;
    let Some(KeySelector::Between(_, end)) = permissions.keys() else { return Ok(()) };
    // The client's keys are one range, so it is enough to check the first key and the first key
    // after that range.
    for from in [Bytes::new(), end.clone()] {
        if let Some(key) = Target::Lease(id).keys(batch, &KeySelector::From(from)).next() {
            permissions.require(access, &KeySelector::One(key))?;
        }
    }
    Ok(())
}

/// `arrived` is the clock of the client's node at the request's arrival, or 0 if that is unknown.
pub fn renew(batch: &mut WriteBatch, id: LeaseId, arrived: UnixMs) -> Result<LeaseState> {
    let lease = get(batch, id)?;
    unschedule(batch, id, lease);
    Ok(start(batch, id, lease.ttl_seconds, arrived))
}

pub fn inspect(mvcc: &MvccStore, id: LeaseId, keys_after: Option<Bytes>) -> Result<LeaseState> {
    let (batch, target) = (&mvcc.batch, Target::Lease(id));
    let (mut state, mut bytes) = (get(batch, id)?.state(batch, id), 0);
    let Some(after) = keys_after else { return Ok(state) };
    for key in target.keys(batch, &KeySelector::From(key_after(&after))) {
        if bytes >= REPLY_BUDGET {
            return Ok(LeaseState { has_more_keys: true, ..state });
        }
        if !batch.transaction.has_budget() {
            return mvcc.check_settled(&target).and(Err(KvError::TooCostly));
        }
        if mvcc.deletions.is_empty() || mvcc.current(&key).is_some() {
            bytes += key.len() + size_of_val(&id);
            state.keys.push(key);
        }
    }
    Ok(state)
}

/// Also returns whether there may be more.
pub fn list(batch: &WriteBatch, after: Option<LeaseId>) -> (Vec<LeaseId>, bool) {
    let all = || Key::Lease(0).onwards();
    let rows = batch.range(&after.map_or_else(all, |id| all().after(Key::Lease(id))));
    let ids = rows.filter_map(|row| row.key.first_chunk().copied().map(LeaseId::from_be_bytes));
    let ids = Vec::from_iter(ids.take(LISTED_MAX));
    let has_more = ids.len() == LISTED_MAX;
    (ids, has_more)
}

pub fn grant(
    mvcc: &mut MvccStore,
    mut id: LeaseId,
    ttl_seconds: u64,
    arrived: UnixMs,
) -> Result<LeaseState> {
    // Before the time is read, which would drop the dependency that ends the wait.
    mvcc.check_settled(&Target::Lease(id))?;
    let (batch, is_generated) = (&mut mvcc.batch, id == 0);
    let (mut counters, now) = (counters(batch), batch.transaction.time());
    // The clock is paused while there are no leases.
    if !has_leases(batch) {
        counters.clock.resume(now);
    }
    while id == 0 || get(batch, id).is_ok() {
        ensure(is_generated, KvError::LeaseExists)?;
        counters.ids_generated += 1;
        let digest = Digest::of("lease", &(counters.ids_generated, now));
        id = digest.0.first_chunk().map_or(0, |it| LeaseId::from_be_bytes(*it) & LeaseId::MAX);
    }
    mvcc.batch.store(Key::LeaseClock, &counters);
    mvcc.head.bytes += LEASE_BYTES;
    Ok(start(&mut mvcc.batch, id, ttl_seconds, arrived))
}

pub fn revoke(mvcc: &mut MvccStore, id: LeaseId) -> Result<()> {
    let (lease, plan) = (get(&mvcc.batch, id)?, mvcc.plan_deletion(Target::Lease(id))?);
    remove(mvcc, id, lease, plan);
    Ok(())
}

pub fn maintain(mvcc: &mut MvccStore) {
    let (mut counters, now) = (counters(&mvcc.batch), mvcc.batch.transaction.time());
    if !has_leases(&mvcc.batch) {
        return;
    }
    let follows_outage = now.saturating_sub(counters.clock.last_time) > OUTAGE_STEP_MS;
    if counters.clock.advance(now) {
        mvcc.batch.store(Key::LeaseClock, &counters);
    }
    let now_ms = counters.clock.elapsed_ms;
    if follows_outage && !mvcc.batch.is_level_3() {
        mvcc.batch.store(Key::LeaseGrace, &(now_ms + STEP_MS_MAX));
    }
    // After an outage, clients need time to reconnect. The delay is bounded, or no lease would end
    // in a cluster that keeps stalling.
    if mvcc.batch.peek(Key::LeaseGrace).is_some_and(|until: u64| now_ms < until) {
        return expire(mvcc, now_ms.saturating_sub(STEP_MS_MAX - CLOCK_ERROR_MS));
    }
    expire(mvcc, now_ms);
    let soon = Key::LeaseDeadline(now_ms, 0).until(Key::LeaseDeadline(now_ms + OUTAGE_STEP_MS, 0));
    let next = mvcc.batch.entries(&soon, 0).next().map(|(_, id)| get(&mvcc.batch, id));
    if let Some(Ok(lease)) = next {
        let due = now.saturating_add(lease.deadline_ms.saturating_sub(now_ms) + 1);
        mvcc.batch.transaction.request_clock_reading(due);
    }
}

/// Ends the leases whose deadlines are before `now_ms`.
fn expire(mvcc: &mut MvccStore, now_ms: u64) {
    let end = mvcc.batch.begin_pass();
    let span = Key::LeaseDeadline(0, 0).until(Key::LeaseDeadline(now_ms, 0));
    let due = mvcc.batch.entries(&span, 0).map(|(_, id)| id).take(EXPIRIES_PER_PASS_MAX);
    let due = Vec::<LeaseId>::from_iter(due);
    if due.len() == EXPIRIES_PER_PASS_MAX {
        mvcc.batch.transaction.report_backlog();
    }
    for id in due {
        // The order of revisions in a replayed log depends on which leases a pass has ended.
        if !mvcc.batch.is_level_3() && mvcc.batch.is_pass_over(end) {
            break;
        }
        let Ok(lease) = get(&mvcc.batch, id) else { continue };
        let (plan, mut manager) =
            (mvcc.plan_deletion(Target::Lease(id)), TxnManager::open(&mvcc.batch));
        let is_unlocked = |plan: &Plan| {
            manager.resolve_plain_write(&mut mvcc.batch, TxnManager::OLDEST, &plan.keys).is_ok()
        };
        if let Some(plan) = plan.ok().filter(is_unlocked) {
            manager.flush(&mut mvcc.batch);
            remove(mvcc, id, lease, plan);
        } else {
            // A prepared transaction or a large deletion is in the way. Requeue the lease, so that
            // others can expire.
            unschedule(&mut mvcc.batch, id, lease);
            store(&mut mvcc.batch, id, Lease { deadline_ms: now_ms, ..lease });
        }
    }
}

/// Deletes the lease's keys in one revision.
fn remove(mvcc: &mut MvccStore, id: LeaseId, lease: Lease, plan: Plan) {
    mvcc.apply_deletion(plan);
    mvcc.end_revision();
    mvcc.batch.delete(Key::Lease(id));
    unschedule(&mut mvcc.batch, id, lease);
    mvcc.head.bytes = mvcc.head.bytes.saturating_sub(LEASE_BYTES);
}

fn get(batch: &WriteBatch, id: LeaseId) -> Result<Lease> {
    batch.peek(Key::Lease(id)).ok_or(KvError::NoSuchLease)
}

fn has_leases(batch: &WriteBatch) -> bool {
    batch.count(&Key::Lease(0).as_keyspace()) > 0
}

fn start(batch: &mut WriteBatch, id: LeaseId, ttl_seconds: u64, arrived: UnixMs) -> LeaseState {
    let ExpiryClock { last_time, elapsed_ms, .. } = counters(batch).clock;
    // The TTL counts from the request's arrival, which the agreed time has not reached yet. If the
    // node's clock is evidently slow, the longest lag is assumed.
    let is_slow = arrived < last_time.saturating_sub(CLOCK_ERROR_MS) || arrived == 0;
    let lag_ms = if is_slow { STEP_MS_MAX } else { arrived.saturating_sub(last_time) };
    let margin_ms = lag_ms.saturating_add(CLOCK_ERROR_MS).min(STEP_MS_MAX);
    let deadline_ms = ttl_seconds.saturating_mul(1000).saturating_add(elapsed_ms + margin_ms);
    let lease = Lease { ttl_seconds, deadline_ms };
    store(batch, id, lease);
    lease.state(batch, id)
}

fn store(batch: &mut WriteBatch, id: LeaseId, lease: Lease) {
    batch.store(Key::Lease(id), &lease);
    batch.store_new(Key::LeaseDeadline(lease.deadline_ms, id), &id);
}

fn unschedule(batch: &mut WriteBatch, id: LeaseId, lease: Lease) {
    batch.delete_present(Key::LeaseDeadline(lease.deadline_ms, id), size_of_val(&id));
}

fn counters(batch: &WriteBatch) -> Counters {
    batch.peek(Key::LeaseClock).unwrap_or_default()
}
