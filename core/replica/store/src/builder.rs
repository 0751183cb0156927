//! Builds a run from entries and from whole subtrees of other runs, in the order of their keys.

use bytes::Bytes;
use troika_wire::codec::{decode_prefix, encode_into};

use crate::block::{BlockId, Child, Entry, Node, OFFSET_BYTES, TRAILER_BYTES, Totals, Value};
use crate::cursor::Cursor;
use crate::run::Run;
use crate::{Lifetime, Store, filter};

pub struct Builder<'a> {
    store: &'a Store,
    last_serial: &'a mut u64,
    lifetime: Lifetime,
    /// The unfinished node of each height.
    levels: Vec<Level>,
    /// Of the keys in the unfinished leaf.
    hashes: Vec<u64>,
    blocks: Vec<(BlockId, Bytes)>,
    /// The size of the nodes that were built.
    pub built_bytes: u64,
}

#[derive(Default)]
struct Level {
    records: Vec<u8>,
    offsets: Vec<u32>,
    totals: Totals,
}

impl<'a> Builder<'a> {
    pub fn new(store: &'a Store, last_serial: &'a mut u64, lifetime: Lifetime) -> Self {
        let (levels, hashes, blocks, built_bytes) = Default::default();
        Self { store, last_serial, lifetime, levels, hashes, blocks, built_bytes }
    }

    pub fn add_write(&mut self, key: &[u8], value: Option<&Bytes>, replaced_bytes: u32) {
        let value = value.map(|value| match value.len() {
            short if short <= self.store.thresholds().inline_value_bytes => Value::Inline(value),
            long => Value::External(self.add_block(value.clone()), long as u32),
        });
        self.add_entry(&Entry { key, replaced_bytes, value });
    }

    /// The deletion of a key that no older run has is dropped.
    pub fn add_entry(&mut self, entry: &Entry) {
        if entry.value.is_some() || entry.replaced_bytes > 0 {
            self.add_record(0, entry, entry.totals());
            self.hashes.push(filter::hash(entry.key));
        }
    }

    /// Moves the cursor's entry or subtree here. A subtree that may have keys from `end` on is
    /// opened instead, and so is a small one that the unfinished node can absorb.
    pub fn take(&mut self, cursor: &mut Cursor, end: Option<&[u8]>) {
        let height = usize::from(cursor.height());
        if let Some(child) = cursor.child() {
            let is_small = (child.own_bytes as usize) < self.store.thresholds().block_bytes / 2;
            let is_filling = self.levels.iter().take(height).any(|level| !level.offsets.is_empty());
            if (is_small && is_filling) || end.is_some_and(|end| !cursor.ends_before(end)) {
                return cursor.open();
            }
            (0..height).for_each(|lower| self.finish_node(lower));
            self.add_record(height, &child, child.totals);
        } else if let Some(entry) = cursor.entry() {
            self.add_entry(&entry);
        }
        cursor.advance();
    }

    /// Moves everything below `end` here.
    pub fn take_until(&mut self, cursor: &mut Cursor, end: Option<&[u8]>) {
        while cursor.key().is_some_and(|key| end.is_none_or(|end| key < end)) {
            self.take(cursor, end);
        }
    }

    /// Returns `None` if nothing was added.
    pub fn finish(&mut self) -> Option<Run> {
        for height in 0.. {
            let (level, above) = self.levels.get(height..)?.split_first()?;
            if height > 0 && above.is_empty() && level.offsets.len() == 1 {
                let (root, _): (Child, _) = decode_prefix(&level.records).ok()?;
                let run = Run::new(root.id, root.totals);
                self.store.publish(std::mem::take(&mut self.blocks), self.lifetime, &run);
                return Some(run);
            }
            self.finish_node(height);
        }
        None
    }

    fn add_record(&mut self, height: usize, record: &impl serde::Serialize, totals: Totals) {
        if self.levels.len() <= height {
            self.levels.resize_with(height + 1, Level::default);
        }
        let level = &mut self.levels[height];
        let mut start = level.records.len();
        encode_into(record, &mut level.records);

        let bytes_max = self.store.thresholds().block_bytes;
        let overhead = (level.offsets.len() + 1) * OFFSET_BYTES + TRAILER_BYTES;
        // An index node has two children even if their keys are long, or the tree would not end.
        if level.records.len() + overhead > bytes_max
            && start + overhead >= bytes_max * 3 / 4
            && level.offsets.len() > height.min(1)
        {
            let next = level.records.split_off(start);
            self.finish_node(height);
            self.levels[height].records.extend(next);
            start = 0;
        }
        self.levels[height].offsets.push(start as u32);
        self.levels[height].totals += totals;
    }

    fn finish_node(&mut self, height: usize) {
        let Some(level) = self.levels.get_mut(height).filter(|it| !it.offsets.is_empty()) else {
            return;
        };
        let bytes = Node::encode(&level.records, &level.offsets, height as u8);
        let (mut totals, own_bytes) = (std::mem::take(&mut level.totals), bytes.len() as u32);
        level.records.clear();
        level.offsets.clear();
        self.built_bytes += u64::from(own_bytes);

        let mut filter = Vec::new();
        if height == 0 {
            filter = filter::build(&self.hashes);
            self.hashes.clear();
        } else {
            totals.bytes += u64::from(own_bytes);
        }
        let (id, node) = (self.add_block(bytes.clone()), Node::parse(bytes));
        let first_key = node.key(0).unwrap_or_default();
        self.add_record(
            height + 1,
            &Child { first_key, filter: &filter, id, own_bytes, totals },
            totals,
        );
    }

    fn add_block(&mut self, bytes: Bytes) -> BlockId {
        *self.last_serial += 1;
        let id = BlockId::of(*self.last_serial, &bytes);
        self.blocks.push((id, bytes));
        id
    }
}
