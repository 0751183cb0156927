//! One keyspace: a memtable above a stack of runs, and the policy that merges them.
//!
//! Each run is kept at least twice as large as the next newer one, so a keyspace has few runs and
//! an entry is copied few times. Merges advance by steps, in proportion to what was written.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::block::{Node, Totals};
use crate::builder::Builder;
use crate::run::Run;
use crate::{Lifetime, Store, filter};

const SIZE_RATIO: u64 = 2;
/// Runs are also merged once that would free this share of the older ones.
const OBSOLETE_SHARE: u64 = 4;
/// A batch uses this share of the credit, which spreads a merge over many batches.
const CREDIT_SHARE: u64 = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tree {
    /// Oldest first.
    pub runs: Vec<Run>,
    /// The bytes that merges may process before more is written.
    credit: u64,
    #[serde(skip)]
    pub memtable: BTreeMap<Bytes, Write>,
    #[serde(skip)]
    pub unsealed: Totals,
}

#[derive(Clone)]
pub struct Write {
    /// `None` for a deletion.
    pub value: Option<Bytes>,
    /// As in [`crate::block::Entry`].
    pub replaced_bytes: u32,
}

impl Write {
    fn totals(&self, key: &[u8]) -> Totals {
        Totals::of_entry(key, self.value.as_ref().map(Bytes::len), self.replaced_bytes)
    }
}

impl Tree {
    /// The key's newest entry in the runs, as its leaf and its index.
    pub fn find_in_runs(&self, key: &[u8], store: &Store) -> Option<(Node, usize)> {
        let hash = filter::hash(key);
        self.runs.iter().rev().find_map(|run| run.find(key, hash, store))
    }

    /// Changes the memtable's entry, and returns the old one.
    pub fn replace(&mut self, key: Bytes, write: Option<Write>) -> Option<Write> {
        let old = match write {
            Some(write) => {
                self.unsealed += write.totals(&key);
                self.memtable.insert(key.clone(), write)
            }
            None => self.memtable.remove(&key),
        };
        old.inspect(|old| self.unsealed -= old.totals(&key))
    }

    pub fn writes_in<'a>(
        &'a self,
        start: &[u8],
        end: Option<&'a [u8]>,
    ) -> impl Iterator<Item = (&'a Bytes, &'a Write)> + use<'a> {
        let from_start = self.memtable.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        from_start.take_while(move |(key, _)| end.is_none_or(|end| &key[..] < end))
    }

    pub fn count(&self, start: &[u8], end: Option<&[u8]>, store: &Store) -> u64 {
        if end.is_some_and(|end| end <= start) {
            return 0;
        }
        if start.is_empty() && end.is_none() {
            return self.totals().keys.try_into().unwrap_or(0);
        }
        let in_runs = self
            .runs
            .iter()
            .map(|run| run.keys_below(end, store) - run.keys_below(Some(start), store));
        let in_memtable = self.writes_in(start, end).map(|(key, write)| write.totals(key).keys);
        in_runs.chain(in_memtable).sum::<i64>().try_into().unwrap_or(0)
    }

    pub fn totals(&self) -> Totals {
        self.runs.iter().map(|run| run.totals).chain([self.unsealed]).sum()
    }

    /// Turns the memtable into the newest run.
    pub fn seal(&mut self, store: &Store, last_serial: &mut u64) {
        let mut builder = Builder::new(store, last_serial, Lifetime::Long);
        for (key, write) in std::mem::take(&mut self.memtable) {
            builder.add_write(&key, write.value.as_ref(), write.replaced_bytes);
        }
        self.unsealed = Totals::default();
        let Some(run) = builder.finish() else { return };
        // Each run that an entry will be merged into is at most twice the size of the newer one.
        // If merges fall behind, there are more runs and so more credit.
        let weight = run.totals.inline_bytes() + run.totals.obsolete_bytes;
        self.credit += weight * (SIZE_RATIO + 1) * self.runs.len() as u64;
        self.runs.push(run);
    }

    /// Does this batch's share of the merging, and at least `bytes_min` if that much is due. Returns
    /// the bytes that it processed.
    pub fn merge(
        &mut self,
        bytes_min: u64,
        bytes_max: u64,
        store: &Store,
        last_serial: &mut u64,
    ) -> u64 {
        let (share, mut done) =
            (self.credit.div_ceil(CREDIT_SHARE).clamp(bytes_min.min(bytes_max), bytes_max), 0);
        while done < share && store.failure().is_none() {
            let Some(newer) = self.next_merge() else {
                self.credit = 0;
                break;
            };
            let (both, bytes) =
                self.runs[newer - 1].merge_step(&self.runs[newer], store, last_serial);
            self.runs.splice(newer - 1..=newer, both.into_iter().flatten());
            done += bytes;
        }
        self.credit = self.credit.saturating_sub(done);
        done
    }

    /// The run to merge into the next older one. The newest comes first, as it is the smallest.
    pub fn next_merge(&self) -> Option<usize> {
        let (mut obsolete_bytes, mut older_bytes) =
            (0, self.runs.iter().map(|run| run.totals.bytes).sum::<u64>());
        (1..self.runs.len()).rev().find(|index| {
            let (older, newer) = (&self.runs[index - 1], &self.runs[*index]);
            obsolete_bytes += newer.totals.obsolete_bytes;
            older_bytes -= newer.totals.bytes;
            let is_large = newer.totals.inline_bytes() * SIZE_RATIO > older.totals.inline_bytes();
            let frees_much =
                newer.totals.obsolete_bytes > 0 && obsolete_bytes * OBSOLETE_SHARE > older_bytes;
            newer.is_draining || ((is_large || frees_much) && !older.is_draining)
        })
    }
}
