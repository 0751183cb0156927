//! The format of blocks. A block is a long value, or a node of a run's tree.
//!
//! A node is its records, their offsets, their number and its height. A leaf's records are
//! entries, and an index node's are children. Each record begins with a key.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};
use troika_wire::codec::decode_prefix;
use troika_wire::{Digest, Hasher};

pub const OFFSET_BYTES: usize = size_of::<u32>();
pub const TRAILER_BYTES: usize = OFFSET_BYTES + 1;
const ENTRY_OVERHEAD_BYTES: usize = 8;
const ROW_HASH_BITS: u32 = 23;

/// A block's key in the database. Rows are written in rising order.
pub type RowId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockId {
    /// Counts the blocks that the state has made. 0 is for the manifest.
    pub(crate) serial: u64,
    pub(crate) hash: Digest,
}

impl BlockId {
    pub(crate) fn of(serial: u64, bytes: &[u8]) -> Self {
        Self { serial, hash: Hasher::new("block").with(bytes).finish() }
    }

    pub(crate) fn matches(&self, bytes: &[u8]) -> bool {
        Self::of(self.serial, bytes) == *self
    }

    /// A history that was abandoned has used the same serials, so a part of the hash is added.
    pub fn row(&self) -> RowId {
        let [a, b, c, ..] = self.hash.0;
        let hash_bits = u64::from(u32::from_be_bytes([0, a, b, c]) >> (24 - ROW_HASH_BITS));
        ((self.serial << ROW_HASH_BITS) | hash_bits) & (u64::MAX >> 1)
    }
}

impl std::hash::Hash for BlockId {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.row());
    }
}

pub fn serial_of(row: RowId) -> u64 {
    row >> ROW_HASH_BITS
}

/// Sums over a subtree's entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub bytes: u64,
    /// The part of `bytes` that is in blocks of long values.
    pub external_bytes: u64,
    /// What merging with all older runs would free.
    pub obsolete_bytes: u64,
    /// The keys that are created, less those that are deleted.
    pub keys: i64,
}

impl Totals {
    /// `value_bytes` is `None` for a deletion.
    pub fn of_entry(key: &[u8], value_bytes: Option<usize>, replaced_bytes: u32) -> Self {
        let bytes = entry_bytes(key, value_bytes.unwrap_or(0)).into();
        Self {
            bytes,
            external_bytes: 0,
            obsolete_bytes: u64::from(replaced_bytes) + value_bytes.map_or(bytes, |_| 0),
            keys: i64::from(value_bytes.is_some()) - i64::from(replaced_bytes > 0),
        }
    }

    /// What a merge may have to copy.
    pub fn inline_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.external_bytes)
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.external_bytes = self.external_bytes.wrapping_add(other.external_bytes);
        self.obsolete_bytes = self.obsolete_bytes.wrapping_add(other.obsolete_bytes);
        self.keys = self.keys.wrapping_add(other.keys);
    }
}

impl SubAssign for Totals {
    fn sub_assign(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.external_bytes -= other.external_bytes;
        self.obsolete_bytes -= other.obsolete_bytes;
        self.keys -= other.keys;
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|one| sum += one);
        sum
    }
}

pub fn entry_bytes(key: &[u8], value_bytes: usize) -> u32 {
    (ENTRY_OVERHEAD_BYTES + key.len() + value_bytes) as u32
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Entry<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub key: &'a [u8],
    /// The size of the key's entry in the older runs, or 0 if the key does not exist there.
    pub replaced_bytes: u32,
    /// `None` for a deletion.
    #[serde(borrow)]
    pub value: Option<Value<'a>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Value<'a> {
    Inline(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    /// A block, and its length.
    External(BlockId, u32),
}

impl Entry<'_> {
    pub fn totals(&self) -> Totals {
        let (bytes, external_bytes) = match self.value {
            None => (None, 0),
            Some(Value::Inline(value)) => (Some(value.len()), 0),
            Some(Value::External(_, bytes)) => (Some(bytes as usize), bytes.into()),
        };
        Totals { external_bytes, ..Totals::of_entry(self.key, bytes, self.replaced_bytes) }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Child<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub first_key: &'a [u8],
    /// Empty unless the child is a leaf.
    #[serde(serialize_with = "as_bytes")]
    pub filter: &'a [u8],
    pub id: BlockId,
    pub own_bytes: u32,
    pub totals: Totals,
}

/// serde would write a slice byte by byte.
fn as_bytes<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// What a walk over blocks needs to know of one before reading it.
#[derive(Clone, Copy)]
pub struct Reference {
    pub id: BlockId,
    pub own_bytes: u32,
    /// With all the blocks that it refers to.
    pub total_bytes: u64,
    pub has_references: bool,
}

/// A node that cannot be read or parsed has no records.
#[derive(Clone, Default)]
pub struct Node {
    bytes: Bytes,
    offsets_start: usize,
    pub len: usize,
    pub height: u8,
}

impl Node {
    pub fn parse(bytes: Bytes) -> Self {
        let layout = bytes.split_last_chunk::<TRAILER_BYTES>().and_then(|(body, trailer)| {
            let [a, b, c, d, height] = *trailer;
            let len = u32::from_le_bytes([a, b, c, d]) as usize;
            Some((body.len().checked_sub(len * OFFSET_BYTES)?, len, height))
        });
        let (offsets_start, len, height) = layout.unwrap_or_default();
        Self { bytes, offsets_start, len, height }
    }

    pub fn encode(records: &[u8], offsets: &[u32], height: u8) -> Bytes {
        let length = records.len() + size_of_val(offsets) + TRAILER_BYTES;
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(records);
        for number in offsets.iter().chain([&(offsets.len() as u32)]) {
            bytes.extend_from_slice(&number.to_le_bytes());
        }
        bytes.push(height);
        bytes.into()
    }

    /// The bytes from the record's start on.
    #[inline]
    fn record_bytes(&self, index: usize) -> Option<&[u8]> {
        let at = (index < self.len).then_some(self.offsets_start + index * OFFSET_BYTES)?;
        let offset = u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?);
        self.bytes.get(offset as usize..)
    }

    fn record<'a, T: Deserialize<'a>>(&'a self, index: usize) -> Option<T> {
        Some(decode_prefix(self.record_bytes(index)?).ok()?.0)
    }

    #[inline]
    pub fn key(&self, index: usize) -> Option<&[u8]> {
        // Searches spend most of their time here, and most keys have a length of one byte.
        match self.record_bytes(index)? {
            [length @ ..0x80, rest @ ..] => rest.get(..usize::from(*length)),
            _ => self.record(index),
        }
    }

    /// A child's filter and id, which is all that a lookup needs.
    pub fn child_filter(&self, index: usize) -> Option<(&[u8], BlockId)> {
        self.record::<(&[u8], &[u8], BlockId)>(index).map(|(_, filter, id)| (filter, id))
    }

    pub fn entry(&self, index: usize) -> Option<Entry<'_>> {
        self.record(index).filter(|_| self.height == 0)
    }

    pub fn child(&self, index: usize) -> Option<Child<'_>> {
        (self.height > 0).then(|| self.record(index))?
    }

    /// Shares the memory of a part of this node.
    pub fn slice(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    /// The index of the first record whose key is not below `key`, as `Ok` if it is equal.
    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            match self.key(middle).unwrap_or_default().cmp(key) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }

    pub fn references(&self) -> impl DoubleEndedIterator<Item = Reference> {
        (0..self.len).filter_map(|index| match self.child(index) {
            Some(Child { id, own_bytes, totals, .. }) => {
                let has_references = self.height > 1 || totals.external_bytes > 0;
                Some(Reference { id, own_bytes, total_bytes: totals.bytes, has_references })
            }
            None => {
                let Value::External(id, own_bytes) = self.entry(index)?.value? else { return None };
                let total_bytes = own_bytes.into();
                Some(Reference { id, own_bytes, total_bytes, has_references: false })
            }
        })
    }
}
