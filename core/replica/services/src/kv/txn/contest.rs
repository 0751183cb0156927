//! Getting a lock, or getting past one: ahead of its younger holders, or after a wait.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::kv::Keys;
use troika_operations::txn::{Age, Cause, Refusal, State};

use super::footprint::Txn;
use super::locks::{self, Claim, Rank, Ruling, Strength, Use};
use super::record::Record;
use super::{Desk, Halt, Wish, check_effort};
use crate::kv::shelf::Shelf;

const SHOWN_KEY_BYTES_MAX: usize = 200;

impl Desk {
    pub const OLDEST: Age = 0;

    /// For a write that is no part of a transaction. The error is the one that it must wait for.
    pub fn make_way(&mut self, shelf: &mut Shelf, age: Age, keys: &[Bytes]) -> Result<(), u64> {
        if self.is_empty() {
            return Ok(());
        }
        let mut sorted = keys.to_vec();
        sorted.sort_unstable();
        self.clear(shelf, Rank { age, number: u64::MAX }, &sorted).map_err(|wish| wish.behind)
    }

    /// So that these keys, which are in order, can be written at once. That leaves no lock to
    /// hold anyone up, so it passes those who only wait.
    pub(super) fn clear(
        &mut self,
        shelf: &mut Shelf,
        rank: Rank,
        sorted: &[Bytes],
    ) -> Result<(), Wish> {
        let ((claims, keys), strength) =
            (self.locks.held_among(shelf, sorted), Strength::Exclusive);
        self.prevail(shelf, rank, strength, &claims).map_err(|at| Wish {
            keys: Keys::One(keys[at].clone()),
            strength,
            behind: claims[at].rank.number,
        })
    }

    pub(super) fn lock(
        &mut self,
        shelf: &mut Shelf,
        txn: &mut Txn,
        keys: &Keys,
        purpose: Use,
    ) -> Result<(), Halt> {
        if txn.is_ending {
            return Ok(());
        }
        let (strength, has_read) = match purpose {
            Use::Read(strength) => (strength, true),
            Use::Write => (Strength::Exclusive, false),
        };
        let (rank, claims) = (txn.record.rank, self.locks.claims_on(shelf, keys));
        check_effort(shelf)?;
        let suffices = |claim: &Claim| claim.rank == rank && claim.held >= Some(strength);
        if matches!(keys, Keys::One(_)) && claims.iter().any(suffices) {
            return Ok(());
        }
        self.prevail(shelf, rank, strength, &claims).map_err(|at| {
            Halt::Blocked(Wish { keys: keys.clone(), strength, behind: claims[at].rank.number })
        })?;
        let claim = Claim { rank, wanted: strength, held: Some(strength), has_read };
        Ok(self.claim(shelf, txn, keys, claim)?)
    }

    pub(super) fn queue(
        &mut self,
        shelf: &mut Shelf,
        txn: &mut Txn,
        wish: &Wish,
    ) -> Result<(), Refusal> {
        let start = wish.keys.start();
        txn.record.wait = Some((wish.behind, start.slice(..start.len().min(SHOWN_KEY_BYTES_MAX))));
        let claim =
            Claim { rank: txn.record.rank, wanted: wish.strength, held: None, has_read: false };
        self.claim(shelf, txn, &wish.keys, claim)
    }

    /// Aborts the younger holders whose reads are to be overwritten. The error is the claim to wait
    /// behind, and then nobody is aborted.
    fn prevail(
        &mut self,
        shelf: &mut Shelf,
        rank: Rank,
        strength: Strength,
        claims: &[Claim],
    ) -> Result<(), usize> {
        let younger = match locks::rule(rank, strength, claims) {
            Ruling::Behind(older) => return Err(older),
            Ruling::Free(younger) => younger,
        };
        let mut holders: BTreeMap<u64, (usize, bool)> = BTreeMap::new();
        for at in younger {
            holders.entry(claims[at].rank.number).or_insert((at, false)).1 |= claims[at].has_read;
        }
        let mut victims = Vec::new();
        for (number, (at, has_read)) in holders {
            match Record::load(shelf, number) {
                Some(record) if record.is_prepared => return Err(at),
                record => {
                    victims.extend(record.filter(|_| has_read && strength == Strength::Exclusive))
                }
            }
        }
        for victim in victims {
            self.end(shelf, Txn::of(victim), State::Aborted(Cause::Preempted));
        }
        Ok(())
    }

    fn claim(
        &mut self,
        shelf: &mut Shelf,
        txn: &mut Txn,
        keys: &Keys,
        claim: Claim,
    ) -> Result<(), Refusal> {
        match keys {
            Keys::One(key) => _ = txn.touch(shelf, key, |touch| touch.is_claimed = true)?,
            _ => txn.record.usage.has_locked_ranges = true,
        }
        self.locks.add(shelf, keys, claim)
    }
}
