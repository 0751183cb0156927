//! The keys and ranges that one transaction has read, written or locked.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_operations::kv::Keys;
use troika_operations::txn::{Limit, Refusal};

use super::record::Record;
use super::within;
use crate::kv::shelf::{Forest, Shelf, Slot};
use crate::kv::tree::{Cursor, Tree};

const KEYS_MAX: u64 = 10_000;
const BYTES_MAX: u64 = 16 << 20;
const KEY_OVERHEAD_BYTES: usize = 64;
const RANGE_BYTES_MAX: u64 = 256 << 10;

pub struct Txn {
    pub record: Record,
    pub touches: Tree<Touch>,
    /// As the operation began.
    pub stored_bytes: u64,
    /// It commits in this very operation. Nothing can come between, so it takes no more locks.
    pub is_ending: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Touch {
    /// Names the slot of its value.
    ordinal: u32,
    /// From the snapshot, so it must be validated.
    pub is_read: bool,
    pub is_claimed: bool,
    pub write: Option<Write>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    Put { bytes: u64 },
    Delete,
}

/// What a list of ranges counts as.
pub fn range_bytes<'a>(ranges: impl Iterator<Item = &'a Keys>) -> u64 {
    ranges.map(|keys| (KEY_OVERHEAD_BYTES + keys.size_bytes()) as u64).sum()
}

pub fn check_own_ranges<'a>(ranges: impl Iterator<Item = &'a Keys>) -> Result<(), Refusal> {
    within(range_bytes(ranges), RANGE_BYTES_MAX, Limit::Ranges)
}

impl Txn {
    pub fn of(record: Record) -> Self {
        let touches = Tree::new(Forest::TxnKeys(record.id.number));
        Self { stored_bytes: record.usage.bytes, record, touches, is_ending: false }
    }

    pub fn touch(
        &mut self,
        shelf: &mut Shelf,
        key: &Bytes,
        change: impl FnOnce(&mut Touch),
    ) -> Result<Touch, Refusal> {
        let usage = &mut self.record.usage;
        let mut touch = self.touches.get(shelf, key).unwrap_or_else(|| {
            usage.keys += 1;
            usage.bytes += (KEY_OVERHEAD_BYTES + key.len()) as u64;
            Touch { ordinal: usage.keys, is_read: false, is_claimed: false, write: None }
        });
        let before = touch;
        change(&mut touch);
        usage.writes += u32::from(before.write.is_none() && touch.write.is_some());
        usage.bytes = usage.bytes + touch.value_bytes() - before.value_bytes();
        self.touches.insert(shelf, key.clone(), touch);
        within(usage.keys.into(), KEYS_MAX, Limit::Keys)?;
        within(usage.bytes, BYTES_MAX, Limit::Bytes).map(|()| touch)
    }

    /// No value deletes the key.
    pub fn write(
        &mut self,
        shelf: &mut Shelf,
        key: &Bytes,
        value: Option<&Bytes>,
    ) -> Result<(), Refusal> {
        let write = value.map_or(Write::Delete, |value| Write::Put { bytes: value.len() as u64 });
        let touch = self.touch(shelf, key, |touch| touch.write = Some(write))?;
        match value {
            Some(value) => shelf.store_bytes(self.slot_of(touch), value.clone()),
            None => shelf.delete(self.slot_of(touch)),
        }
        Ok(())
    }

    /// What the transaction has made of the key, if it has written it.
    pub fn written(&self, shelf: &Shelf, touch: Touch) -> Option<Option<Bytes>> {
        match touch.write? {
            Write::Put { .. } => Some(shelf.load_bytes(self.slot_of(touch))),
            Write::Delete => Some(None),
        }
    }

    pub fn all_touches(&mut self, shelf: &Shelf) -> Vec<(Bytes, Touch)> {
        let mut cursor = Cursor::at(&Bytes::new());
        std::iter::from_fn(|| cursor.next(&mut self.touches, shelf)).collect()
    }

    pub fn ranges_read(&self, shelf: &Shelf) -> Vec<Keys> {
        let slot =
            self.record.usage.has_read_ranges.then_some(Slot::TxnRanges(self.record.id.number));
        slot.and_then(|slot| shelf.load(slot)).unwrap_or_default()
    }

    pub fn note_range_read(&mut self, shelf: &mut Shelf, keys: Keys) -> Result<(), Refusal> {
        let mut ranges = self.ranges_read(shelf);
        self.record.usage.bytes -= range_bytes(ranges.iter());
        if !ranges.iter_mut().any(|range| range.absorb(&keys)) {
            ranges.push(keys);
        }
        self.record.usage.bytes += range_bytes(ranges.iter());
        self.record.usage.has_read_ranges = true;
        shelf.store(Slot::TxnRanges(self.record.id.number), &ranges);
        check_own_ranges(ranges.iter())?;
        within(self.record.usage.bytes, BYTES_MAX, Limit::Bytes)
    }

    pub fn store(self, shelf: &mut Shelf) {
        self.touches.flush(shelf);
        shelf.store(Slot::Txn(self.record.id.number), &self.record);
    }

    /// Returns the keys that it has a claim on.
    pub fn erase(mut self, shelf: &mut Shelf) -> Vec<Bytes> {
        let (number, mut claimed) = (self.record.id.number, Vec::new());
        for (key, touch) in self.all_touches(shelf) {
            if let Some(Write::Put { .. }) = touch.write {
                shelf.delete(self.slot_of(touch));
            }
            claimed.extend(touch.is_claimed.then_some(key));
        }
        if self.record.usage.has_read_ranges {
            shelf.delete(Slot::TxnRanges(number));
        }
        self.touches.destroy(shelf);
        shelf.delete(Slot::Txn(number));
        claimed
    }

    fn slot_of(&self, touch: Touch) -> Slot {
        Slot::TxnValue(self.record.id.number, touch.ordinal)
    }
}

impl Touch {
    fn value_bytes(&self) -> u64 {
        if let Some(Write::Put { bytes }) = self.write { bytes } else { 0 }
    }
}
