//! WebDAV's write locks (RFC 4918 sections 6 and 7). They run out by the agreed time.

use serde::{Deserialize, Serialize};
use troika_operations::site::{Conditions, Counted, Lock, Refusal, is_within};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::encode;
use troika_wire::envelope::Credential;

use super::records::{Key, Records};
use super::scope::{Caller, Scope};

/// Every write reads them all.
const LOCKS_BYTES_MAX: usize = 256 * 1024;

#[derive(Serialize, Deserialize)]
struct Held {
    lock: Lock,
    holder: Option<Credential>,
    expires: UnixMs,
}

pub struct Locks<'a> {
    site: &'a str,
    caller: Caller,
    held: Vec<Held>,
}

/// How much of the tree a write changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Resource,
    /// It comes or goes, with all below it, which changes its folder too.
    Membership,
}

impl<'a> Locks<'a> {
    pub fn of(records: &mut Records, scope: &Scope<'a>) -> Self {
        let mut held: Vec<Held> = if scope.is_live() {
            records.load_or_default(Key::Locks(scope.site))
        } else {
            Vec::new()
        };
        held.retain_mut(|one| {
            one.lock.seconds = one.expires.saturating_sub(records.time()).div_ceil(1000) as u32;
            one.lock.seconds > 0
        });
        Self { site: scope.site, caller: scope.caller, held }
    }

    pub fn around(self, path: &str) -> Vec<Lock> {
        let locks = self.held.into_iter().map(|one| one.lock);
        locks.filter(|lock| lock.covers(path) || is_within(&lock.path, path)).collect()
    }

    pub fn has(&self, path: &str, token: &str) -> bool {
        self.held.iter().any(|one| one.lock.token == token && one.lock.covers(path))
    }

    /// Each locked resource that the write changes needs the token of one of its locks.
    pub fn permit(&self, path: &str, reach: Reach, conditions: &Conditions) -> Result<(), Refusal> {
        let is_free = |path: &str| {
            let mut covering = self.held.iter().filter(|one| one.lock.covers(path)).peekable();
            covering.peek().is_none() || covering.any(|one| self.is_submitted(one, conditions))
        };
        let parent = path.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent);
        let mut below = self.held.iter().filter(|one| is_within(&one.lock.path, path));
        let is_permitted = is_free(path)
            && (reach == Reach::Resource
                || is_free(parent) && below.all(|one| is_free(&one.lock.path)));
        if is_permitted { Ok(()) } else { Err(Refusal::Locked) }
    }

    pub fn add(mut self, records: &mut Records, lock: Lock) -> Result<(), Refusal> {
        let conflicts = self.held.iter().any(|Held { lock: other, .. }| {
            (lock.is_exclusive || other.is_exclusive)
                && (lock.covers(&other.path) || other.covers(&lock.path))
        });
        if conflicts {
            return Err(Refusal::Locked);
        }
        let expires = expiry(records, lock.seconds);
        self.held.push(Held { lock, holder: self.caller.credential, expires });
        if encode(&self.held).len() > LOCKS_BYTES_MAX {
            return Err(Refusal::TooMany(Counted::Locks));
        }
        self.save(records);
        Ok(())
    }

    pub fn refresh(
        mut self,
        records: &mut Records,
        path: &str,
        conditions: &Conditions,
        seconds: u32,
    ) -> Result<Lock, Refusal> {
        let named = self
            .held
            .iter()
            .position(|one| one.lock.covers(path) && self.is_submitted(one, conditions));
        let held = &mut self.held[named.ok_or(Refusal::PreconditionFailed)?];
        (held.lock.seconds, held.expires) = (seconds, expiry(records, seconds));
        let lock = held.lock.clone();
        self.save(records);
        Ok(lock)
    }

    /// The owner may break anyone's lock.
    pub fn unlock(mut self, records: &mut Records, path: &str, token: &str) -> Result<(), Refusal> {
        let named =
            self.held.iter().position(|one| one.lock.token == token && one.lock.covers(path));
        let held = self.held.remove(named.ok_or(Refusal::NoSuchLock)?);
        if held.holder != self.caller.credential && !self.caller.is_owner {
            return Err(Refusal::Forbidden);
        }
        self.save(records);
        Ok(())
    }

    /// For a resource that is gone.
    pub fn drop_within(&mut self, records: &mut Records, path: &str) {
        if self.held.extract_if(.., |one| is_within(&one.lock.path, path)).count() > 0 {
            self.save(records);
        }
    }

    fn is_submitted(&self, held: &Held, conditions: &Conditions) -> bool {
        held.holder == self.caller.credential && conditions.submits(&held.lock.token)
    }

    fn save(&self, records: &mut Records) {
        records.store_list(Key::Locks(self.site), &self.held);
    }
}

fn expiry(records: &mut Records, seconds: u32) -> UnixMs {
    records.time().saturating_add(1000 * UnixMs::from(seconds))
}
