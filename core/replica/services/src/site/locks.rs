//! WebDAV's write locks (RFC 4918 sections 6 and 7). They expire by the expiry clock, so not during an outage.

use serde::{Deserialize, Serialize};
use troika_operations::site::{Conditions, Lock, is_within};
use troika_operations::{ServiceError, ServiceLimit};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::encode;
use troika_wire::envelope::Credential;

use super::scope::Scope;
use crate::storage::{Key, WriteBatch, clock};
use crate::{Result, ensure};

/// Bounded because every write reads all locks.
const LOCKS_BYTES_MAX: usize = 256 * 1024;

#[derive(Serialize, Deserialize)]
struct HeldLock {
    lock: Lock,
    holder: Option<Credential>,
    expires: UnixMs,
}

pub struct DavLocks<'a> {
    scope: Scope<'a>,
    held: Vec<HeldLock>,
}

/// How much of the tree a write changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteExtent {
    Resource,
    /// The resource is created or removed with everything below it, which also changes its folder.
    Membership,
}

impl<'a> DavLocks<'a> {
    pub fn load(batch: &mut WriteBatch, scope: &Scope<'a>) -> Self {
        let stored = if scope.is_live() { batch.load(Key::Locks(scope.site)) } else { None };
        let mut held: Vec<HeldLock> = stored.unwrap_or_default();
        held.retain_mut(|one| {
            one.lock.seconds = one.expires.saturating_sub(clock::now(batch)).div_ceil(1000) as u32;
            one.lock.seconds > 0
        });
        Self { scope: *scope, held }
    }

    pub fn related_to(self, path: &str) -> Vec<Lock> {
        let locks = self.held.into_iter().map(|one| one.lock);
        locks.filter(|lock| lock.covers(path) || is_within(&lock.path, path)).collect()
    }

    pub fn has(&self, path: &str, token: &str) -> bool {
        self.held.iter().any(|one| one.lock.token == token && one.lock.covers(path))
    }

    /// Each locked resource that the write changes needs the token of one of its locks.
    pub fn check(&self, path: &str, extent: WriteExtent, conditions: &Conditions) -> Result<()> {
        let is_free = |path: &str| {
            let mut covering = self.held.iter().filter(|one| one.lock.covers(path)).peekable();
            covering.peek().is_none() || covering.any(|one| self.is_submitted(one, conditions))
        };
        let parent = path.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent);
        let mut below = self.held.iter().filter(|one| is_within(&one.lock.path, path));
        let is_permitted = is_free(path)
            && (extent == WriteExtent::Resource
                || is_free(parent) && below.all(|one| is_free(&one.lock.path)));
        ensure(is_permitted, ServiceError::Locked)
    }

    pub fn add(mut self, batch: &mut WriteBatch, lock: Lock) -> Result<()> {
        let conflicts = self.held.iter().any(|HeldLock { lock: other, .. }| {
            (lock.is_exclusive || other.is_exclusive)
                && (lock.covers(&other.path) || other.covers(&lock.path))
        });
        ensure(!conflicts, ServiceError::Locked)?;
        let expires = expiry(batch, lock.seconds);
        self.held.push(HeldLock { lock, holder: self.scope.caller.credential, expires });
        let bytes = encode(&self.held).len();
        ensure(bytes <= LOCKS_BYTES_MAX, ServiceError::TooMany(ServiceLimit::Locks))?;
        self.save(batch);
        Ok(())
    }

    pub fn refresh(
        mut self,
        batch: &mut WriteBatch,
        path: &str,
        conditions: &Conditions,
        seconds: u32,
    ) -> Result<Lock> {
        let is_named = |it: &HeldLock| it.lock.covers(path) && self.is_submitted(it, conditions);
        let named = self.held.iter().position(is_named).ok_or(ServiceError::PreconditionFailed)?;
        let held = &mut self.held[named];
        (held.lock.seconds, held.expires) = (seconds, expiry(batch, seconds));
        let lock = held.lock.clone();
        self.save(batch);
        Ok(lock)
    }

    /// The owner may break anyone's lock.
    pub fn unlock(mut self, batch: &mut WriteBatch, path: &str, token: &str) -> Result<()> {
        let named = self.held.iter().position(|it| it.lock.token == token && it.lock.covers(path));
        let held = self.held.remove(named.ok_or(ServiceError::NoSuchLock)?);
        let is_holder = held.holder == self.scope.caller.credential;
        ensure(is_holder || self.scope.caller.is_owner, ServiceError::Forbidden)?;
        self.save(batch);
        Ok(())
    }

    /// Removes the locks of a resource that no longer exists.
    pub fn remove_within(&mut self, batch: &mut WriteBatch, path: &str) {
        if self.held.extract_if(.., |one| is_within(&one.lock.path, path)).count() > 0 {
            self.save(batch);
        }
    }

    fn is_submitted(&self, held: &HeldLock, conditions: &Conditions) -> bool {
        held.holder == self.scope.caller.credential
            && conditions.submits_lock_token(&held.lock.token)
    }

    fn save(&self, batch: &mut WriteBatch) {
        batch.store_list(Key::Locks(self.scope.site), &self.held);
    }
}

fn expiry(batch: &mut WriteBatch, seconds: u32) -> UnixMs {
    clock::deadline(batch, 1000 * UnixMs::from(seconds))
}
