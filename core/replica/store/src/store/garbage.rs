//! Deletes the rows that no run uses, by mark and sweep in bounded steps.
//!
//! Marking reads only the nodes that refer to other blocks, about 2% of the store. No list of
//! garbage is kept, so a crash cannot leave any behind for good.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use roaring::RoaringTreemap;

use super::{Caching, Store, lock};
use crate::block::{Node, Reference, RowId, serial_of};
use crate::{Commit, Lifetime, StoreError};

/// A collection begins once the garbage may be this share of the live data.
const GARBAGE_SHARE: u64 = 8;
/// A store of this many times the unwritten bytes' threshold waits one more write between
/// collections, so that garbage which a snapshot keeps is not marked again and again.
const SIZE_PER_PAUSE: u64 = 16;
const MARKED_NODES_PER_STEP: usize = 512;
const SWEPT_ROWS_PER_STEP: usize = 16 * 1024;
const DELETED_ROWS_PER_STEP: usize = 512;
/// Enough to keep up with the writes.
const STEPS_PER_WRITE: usize = 8;
/// On average, a step of shrinking frees at least as much.
const WRITTEN_BYTES_PER_SHRINK_STEP: u64 = 1 << 20;

#[derive(Default)]
pub struct Collector {
    /// The size of all rows. It is unknown before the first marking.
    row_bytes: Option<u64>,
    /// Since the last collection began, or else since the store was opened.
    written_bytes: u64,
    writes: u64,
    pauses: usize,
    collection: Option<Collection>,
    may_shrink: bool,
    last_write_bytes: u64,
}

#[derive(Default)]
struct Collection {
    /// Keeps the runs in use until they are marked.
    handles: Vec<Arc<OnceLock<Node>>>,
    unvisited: Vec<Reference>,
    visited: HashSet<RowId>,
    marked_serials: RoaringTreemap,
    marked_bytes: u64,
    next_row: RowId,
}

/// No row is deleted while this exists, because a state transfer may need any of them.
pub struct CollectionPause(Store);

impl CollectionPause {
    pub fn new(store: &Store) -> Self {
        let mut collector = lock(&store.0.collector);
        (collector.pauses, collector.collection) = (collector.pauses + 1, None);
        Self(store.clone())
    }
}

impl Drop for CollectionPause {
    fn drop(&mut self) {
        lock(&self.0.0.collector).pauses -= 1;
    }
}

impl Collector {
    pub fn on_written(&mut self, rows: &[(RowId, Bytes, Lifetime)]) {
        let bytes: u64 = rows.iter().map(|(_, bytes, _)| bytes.len() as u64).sum();
        self.written_bytes += bytes;
        self.last_write_bytes += bytes;
        self.row_bytes = self.row_bytes.map(|row_bytes| row_bytes + bytes);
        if let Some(collection) = &mut self.collection {
            collection.marked_bytes += bytes;
            collection.marked_serials.extend(rows.iter().map(|(row, ..)| serial_of(*row)));
        }
    }
}

impl Store {
    /// Does one step of the collection in progress. Returns whether more remain.
    pub fn collect_garbage(&self) -> Result<bool, StoreError> {
        let _writer = lock(&self.0.writer);
        Ok(self.collect()? || self.shrink()?)
    }

    pub(super) fn collect_after_write(&self, is_save: bool) -> Result<(), StoreError> {
        self.begin_if_due(is_save);
        for _ in 0..STEPS_PER_WRITE {
            if !self.collect()? {
                break;
            }
        }
        let written_bytes = std::mem::take(&mut lock(&self.0.collector).last_write_bytes);
        for _ in 0..written_bytes / WRITTEN_BYTES_PER_SHRINK_STEP {
            if !self.shrink()? {
                break;
            }
        }
        Ok(())
    }

    fn shrink(&self) -> Result<bool, StoreError> {
        let may_shrink = lock(&self.0.collector).may_shrink;
        let has_more = may_shrink && self.with_database(|it| it.shrink())?;
        lock(&self.0.collector).may_shrink = has_more;
        Ok(has_more)
    }

    fn begin_if_due(&self, is_save: bool) {
        let (mut collector, live_bytes) =
            (lock(&self.0.collector), self.0.live_bytes.load(Ordering::Relaxed));
        collector.writes += 1;
        let pause = live_bytes / (SIZE_PER_PAUSE * self.0.thresholds.unwritten_bytes as u64);
        let is_due = match collector.row_bytes {
            // Until a save, the rows of a transfer that a crash has interrupted are worth keeping.
            None => is_save || collector.written_bytes > live_bytes,
            Some(row_bytes) => {
                let bytes_min = self.0.thresholds.merge_step_bytes;
                let garbage_bytes = row_bytes.saturating_sub(live_bytes);
                garbage_bytes > bytes_min.max(live_bytes / GARBAGE_SHARE)
                    && collector.writes > pause
            }
        };
        if is_due && collector.pauses == 0 && collector.collection.is_none() {
            let (unvisited, handles) = lock(&self.0.blocks).runs_in_use().into_iter().unzip();
            collector.collection = Some(Collection { handles, unvisited, ..Collection::default() });
            (collector.writes, collector.written_bytes) = (0, 0);
        }
    }

    fn collect(&self) -> Result<bool, StoreError> {
        let collector = &mut *lock(&self.0.collector);
        match &mut collector.collection {
            Some(collection) if !collection.unvisited.is_empty() => self.mark(collection),
            Some(collection) => {
                collector.may_shrink = true;
                if !self.sweep(collection)? {
                    collector.row_bytes = Some(collection.marked_bytes);
                    collector.collection = None;
                }
            }
            None => return Ok(false),
        }
        self.failure().cloned().map_or(Ok(true), Err)
    }

    fn mark(&self, collection: &mut Collection) {
        let mut nodes = 0;
        while nodes < MARKED_NODES_PER_STEP
            && let Some(Reference { id, own_bytes, has_references, .. }) =
                collection.unvisited.pop()
        {
            if collection.marked_serials.insert(serial_of(id.row())) {
                collection.marked_bytes += u64::from(own_bytes);
            }
            if has_references && collection.visited.insert(id.row()) {
                collection
                    .unvisited
                    .extend(Node::parse(self.load(&id, Caching::Bypass)).references());
                nodes += 1;
            }
        }
    }

    /// Returns whether rows remain.
    fn sweep(&self, collection: &mut Collection) -> Result<bool, StoreError> {
        collection.handles.clear();
        let rows = self.with_database(|it| it.row_ids(collection.next_row, SWEPT_ROWS_PER_STEP))?;
        let unmarked =
            rows.iter().filter(|row| !collection.marked_serials.contains(serial_of(**row)));
        let deleted = Vec::from_iter(unmarked.copied().take(DELETED_ROWS_PER_STEP));
        if !deleted.is_empty() {
            self.with_database(|it| it.commit(Commit { deleted: &deleted, ..Commit::default() }))?;
        }
        let last = deleted.get(DELETED_ROWS_PER_STEP - 1).or(rows.get(SWEPT_ROWS_PER_STEP - 1));
        Ok(last.inspect(|last| collection.next_row = *last + 1).is_some())
    }
}
