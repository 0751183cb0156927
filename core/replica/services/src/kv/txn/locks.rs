//! The table of locks, on keys and on ranges, and who gives way to whom.
//!
//! Wound-wait: a transaction waits only for older ones, and for prepared ones, which wait for
//! nobody. So there is no cycle, and the oldest always gets through. It passes a younger holder,
//! and aborts that one only to write what it has read. So two can hold one key, and then the
//! younger one's commit waits.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::Keys;
use troika_operations::txn::{Age, Limit, Refusal};

use super::footprint::{check_own_ranges, range_bytes};
use super::within;
use crate::kv::shelf::{Forest, Shelf, Slot};
use crate::kv::tree::{Cursor, Tree};

/// Every write passes over all of them.
const ALL_RANGE_BYTES_MAX: u64 = 1 << 20;
const KEY_CLAIM_EFFORT: usize = 64;

/// The lower one is the older.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub age: Age,
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Strength {
    Shared,
    Exclusive,
}

/// What a lock is taken for.
#[derive(Clone, Copy)]
pub enum Use {
    Read(Strength),
    Write,
}

/// It stays until its transaction ends. What is wanted but not held is a place in the queue:
/// younger ones wait behind it, so that an end wakes the next in line and not all.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Claim {
    pub rank: Rank,
    pub wanted: Strength,
    pub held: Option<Strength>,
    pub has_read: bool,
}

/// It names claims by their place in the list that was ruled on.
pub enum Ruling {
    /// But for these younger claims.
    Free(Vec<usize>),
    Behind(usize),
}

pub struct Locks {
    keys: Tree<Vec<Claim>>,
    /// Loaded when first needed.
    ranges: Option<Vec<(Keys, Claim)>>,
    have_ranges_changed: bool,
}

pub fn rule(rank: Rank, strength: Strength, claims: &[Claim]) -> Ruling {
    let clashes = |other: Strength| other.max(strength) == Strength::Exclusive;
    let places = 0..claims.len();
    let older = places.clone().filter(|at| claims[*at].rank < rank && clashes(claims[*at].wanted));
    match older.max_by_key(|at| claims[*at].rank) {
        Some(ahead) => Ruling::Behind(ahead),
        None => Ruling::Free(
            places
                .filter(|at| claims[*at].rank > rank && claims[*at].held.is_some_and(clashes))
                .collect(),
        ),
    }
}

impl Locks {
    pub fn new() -> Self {
        Self { keys: Tree::new(Forest::KeyLocks), ranges: None, have_ranges_changed: false }
    }

    pub fn flush(&self, shelf: &mut Shelf) {
        self.keys.flush(shelf);
        match self.ranges.as_ref().filter(|_| self.have_ranges_changed) {
            Some(ranges) if ranges.is_empty() => shelf.delete(Slot::RangeLocks),
            Some(ranges) => shelf.store(Slot::RangeLocks, ranges),
            None => {}
        }
    }

    pub fn is_empty(&mut self, shelf: &Shelf) -> bool {
        self.ranges(shelf).is_empty()
            && Cursor::at(&Bytes::new()).next(&mut self.keys, shelf).is_none()
    }

    pub fn claims_on(&mut self, shelf: &Shelf, keys: &Keys) -> Vec<Claim> {
        let mut claims = Vec::new();
        if let Keys::One(key) = keys {
            claims = self.keys.get(shelf, key).unwrap_or_default();
        } else {
            let mut cursor = Cursor::at(keys.start());
            while let Some((_, more)) =
                cursor.next(&mut self.keys, shelf).filter(|(key, _)| keys.contains(key))
            {
                claims.extend(more);
            }
        }
        let ranges = self.ranges(shelf);
        shelf.add_effort(KEY_CLAIM_EFFORT * claims.len() + ranges.len());
        claims.extend(
            ranges.iter().filter(|(range, _)| range.overlaps(keys)).map(|(_, claim)| *claim),
        );
        claims
    }

    /// What is held of many keys, which are in order, with a key for each claim.
    pub fn held_among(&mut self, shelf: &Shelf, sorted: &[Bytes]) -> (Vec<Claim>, Vec<Bytes>) {
        let mut found = Vec::new();
        for key in sorted {
            found.extend(
                self.keys.get(shelf, key).into_iter().flatten().map(|claim| (claim, key.clone())),
            );
        }
        for (range, claim) in self.ranges(shelf) {
            let first = sorted.get(sorted.partition_point(|key| key < range.start()));
            found.extend(first.filter(|key| range.contains(key)).map(|key| (*claim, key.clone())));
        }
        let held =
            |(claim, key): (Claim, Bytes)| Some((Claim { wanted: claim.held?, ..claim }, key));
        found.into_iter().filter_map(held).unzip()
    }

    pub fn add(&mut self, shelf: &mut Shelf, keys: &Keys, new: Claim) -> Result<(), Refusal> {
        let Keys::One(key) = keys else { return self.add_range(shelf, keys, new) };
        let mut claims = self.keys.get(shelf, key).unwrap_or_default();
        match claims.iter_mut().find(|claim| claim.rank == new.rank) {
            Some(own) => {
                (own.wanted, own.held) = (own.wanted.max(new.wanted), own.held.max(new.held));
                own.has_read |= new.has_read;
            }
            None => claims.push(new),
        }
        self.keys.insert(shelf, key.clone(), claims);
        Ok(())
    }

    pub fn release_key(&mut self, shelf: &mut Shelf, rank: Rank, key: Bytes) {
        let mut claims = self.keys.get(shelf, &key).unwrap_or_default();
        claims.retain(|claim| claim.rank != rank);
        match claims.is_empty() {
            true => self.keys.remove(shelf, &key),
            false => self.keys.insert(shelf, key, claims),
        }
    }

    pub fn release_ranges(&mut self, shelf: &Shelf, rank: Rank) {
        self.ranges(shelf).retain(|(_, claim)| claim.rank != rank);
        self.have_ranges_changed = true;
    }

    fn add_range(&mut self, shelf: &Shelf, keys: &Keys, new: Claim) -> Result<(), Refusal> {
        self.have_ranges_changed = true;
        let ranges = self.ranges(shelf);
        let is_alike =
            |own: &Claim| (own.rank, own.wanted, own.held) == (new.rank, new.wanted, new.held);
        if !ranges.iter_mut().any(|(range, claim)| is_alike(claim) && range.absorb(keys)) {
            ranges.push((keys.clone(), new));
        }
        // A range that it waited for and then got counts once.
        let own = ranges.iter().filter(|(_, claim)| {
            claim.rank == new.rank && claim.held.is_some() == new.held.is_some()
        });
        check_own_ranges(own.map(|(range, _)| range))?;
        within(
            range_bytes(ranges.iter().map(|(range, _)| range)),
            ALL_RANGE_BYTES_MAX,
            Limit::AllRanges,
        )
    }

    fn ranges(&mut self, shelf: &Shelf) -> &mut Vec<(Keys, Claim)> {
        self.ranges.get_or_insert_with(|| shelf.load(Slot::RangeLocks).unwrap_or_default())
    }
}
