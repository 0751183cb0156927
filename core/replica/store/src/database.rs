//! The storage interface for blocks, and an in-memory implementation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use crate::RowId;
use crate::store::lock;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Trying again will not help.
    #[error("{0}")]
    Damaged(String),
    /// The disk is full or failing.
    #[error("{0}")]
    Unavailable(String),
}

/// How long a row is expected to stay in use. Rows that are stored together should be deleted together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// A merge has made it, so another is likely to replace it.
    Short,
    Long,
}

#[derive(Default)]
pub struct Commit<'a> {
    pub written: &'a [(RowId, Bytes, Lifetime)],
    pub deleted: &'a [RowId],
    pub head: Option<&'a [u8]>,
}

/// Numbered rows, and one head. No read waits for a commit.
pub trait Database: Send + Sync {
    fn get(&self, row: RowId) -> Result<Option<Bytes>, StoreError>;

    /// The ids of the first `count` rows from `first` on.
    fn row_ids(&self, first: RowId, count: usize) -> Result<Vec<RowId>, StoreError>;

    fn head(&self) -> Result<Option<Bytes>, StoreError>;

    /// Atomic, and durable when it returns.
    fn commit(&self, commit: Commit) -> Result<(), StoreError>;

    /// Returns some space of deleted rows to the file system. Returns whether there may be more.
    fn shrink(&self) -> Result<bool, StoreError> {
        Ok(false)
    }
}

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryDatabase(Arc<Mutex<Contents>>);

#[derive(Clone, Default)]
struct Contents {
    rows: BTreeMap<RowId, Bytes>,
    head: Option<Bytes>,
}

impl MemoryDatabase {
    /// Returns a separate database with the same contents.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(lock(&self.0).clone())))
    }
}

impl Database for MemoryDatabase {
    fn get(&self, row: RowId) -> Result<Option<Bytes>, StoreError> {
        Ok(lock(&self.0).rows.get(&row).cloned())
    }

    fn row_ids(&self, first: RowId, count: usize) -> Result<Vec<RowId>, StoreError> {
        Ok(lock(&self.0).rows.range(first..).take(count).map(|(row, _)| *row).collect())
    }

    fn head(&self) -> Result<Option<Bytes>, StoreError> {
        Ok(lock(&self.0).head.clone())
    }

    fn commit(&self, Commit { written, deleted, head }: Commit) -> Result<(), StoreError> {
        let mut contents = lock(&self.0);
        contents.rows.extend(written.iter().map(|(row, bytes, _)| (*row, bytes.clone())));
        deleted.iter().for_each(|row| _ = contents.rows.remove(row));
        contents.head = head.map(Bytes::copy_from_slice).or(contents.head.take());
        Ok(())
    }
}
