//! Reading a range as it was at one moment, a bounded piece at a time.

use std::ops::Bound;

use bytes::Bytes;
use troika_operations::kv::{Found, Keys, Rest};

use super::space::{Space, Version};
use super::tree::Cursor;

/// What one reply may cost, in bytes. Its last item can go beyond.
pub const REPLY_BUDGET: usize = 256 * 1024;
const VISIT_COST: usize = 16;
const LOOKUP_COST: usize = 128;

/// The index's entries in a range, with those of deleted keys.
pub struct Walk<'a> {
    keys: &'a Keys,
    cursor: Cursor<Version>,
    is_at_start: bool,
}

impl<'a> Walk<'a> {
    pub fn new(keys: &'a Keys, after: &Bytes) -> Self {
        let from = match after.is_empty() {
            true => Bound::Included(keys.start().clone()),
            false => Bound::Excluded(after.clone()),
        };
        Self { keys, cursor: Cursor::new(from), is_at_start: after.is_empty() }
    }

    pub fn next(&mut self, space: &mut Space) -> Option<(Bytes, Version)> {
        if let Keys::One(key) = self.keys {
            std::mem::take(&mut self.is_at_start).then_some(())?;
            return Some((key.clone(), space.index.get(&space.shelf, key)?));
        }
        self.cursor.next(&mut space.index, &space.shelf).filter(|(key, _)| self.keys.contains(key))
    }
}

pub fn scan(space: &mut Space, keys: &Keys, mut rest: Rest, budget: &mut usize) -> Found {
    let (mut found, mut walk) = (Found::default(), Walk::new(keys, &rest.after));
    while let Some((key, latest)) = walk.next(space) {
        if *budget == 0 {
            return Found { rest: Some(rest), ..found };
        }
        let mut cost = VISIT_COST + key.len() / VISIT_COST;
        cost += if latest.position >= rest.at { LOOKUP_COST } else { 0 };
        if let Some(version) = space.version_at(latest, rest.at) {
            found.count += 1;
            if rest.wanted.items > 0 {
                rest.wanted.items -= 1;
                let value = if rest.wanted.values { space.value(&version) } else { Bytes::new() };
                let item = version.item(key.clone(), value);
                cost += item.size_bytes();
                found.items.push(item);
            }
        }
        (*budget, rest.after) = (budget.saturating_sub(cost), key);
    }
    found
}
