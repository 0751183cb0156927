//! The storage interface for the trie's nodes, and an in-memory implementation.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use troika_wire::Digest;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Trying again will not help.
    #[error("{0}")]
    Damaged(String),
    /// The disk is full or failing.
    #[error("{0}")]
    Unavailable(String),
}

/// Rows keyed by digest, and one head. Changes are visible at once, and durable once committed.
pub trait Database: Send {
    fn get(&mut self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError>;

    /// An existing row is left unchanged.
    fn put(&mut self, digest: &Digest, row: &[u8]) -> Result<(), StoreError>;

    fn delete(&mut self, digest: &Digest) -> Result<(), StoreError>;

    fn head(&mut self) -> Result<Option<Vec<u8>>, StoreError>;

    fn commit(&mut self, head: &[u8]) -> Result<(), StoreError>;

    /// Called when the changes so far are consistent with the last head, so they may be committed
    /// without a new one.
    fn commit_rows(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryDatabase(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    rows: BTreeMap<Digest, Vec<u8>>,
    head: Option<Vec<u8>>,
    uncommitted: BTreeMap<Digest, Option<Vec<u8>>>,
}

impl MemoryDatabase {
    /// Returns a separate database with what would survive a power failure.
    #[must_use]
    pub fn committed(&self) -> Self {
        let Contents { rows, head, .. } = &*self.contents();
        let contents = Contents { rows: rows.clone(), head: head.clone(), ..Contents::default() };
        Self(Arc::new(Mutex::new(contents)))
    }

    pub fn rows(&self) -> usize {
        self.contents().rows.len()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Database for MemoryDatabase {
    fn get(&mut self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let Contents { rows, uncommitted, .. } = &*self.contents();
        Ok(uncommitted.get(digest).cloned().unwrap_or_else(|| rows.get(digest).cloned()))
    }

    fn put(&mut self, digest: &Digest, row: &[u8]) -> Result<(), StoreError> {
        self.contents().uncommitted.insert(*digest, Some(row.to_vec()));
        Ok(())
    }

    fn delete(&mut self, digest: &Digest) -> Result<(), StoreError> {
        self.contents().uncommitted.insert(*digest, None);
        Ok(())
    }

    fn head(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.contents().head.clone())
    }

    fn commit(&mut self, head: &[u8]) -> Result<(), StoreError> {
        self.contents().head = Some(head.to_vec());
        self.commit_rows()
    }

    fn commit_rows(&mut self) -> Result<(), StoreError> {
        let mut contents = self.contents();
        for (digest, row) in std::mem::take(&mut contents.uncommitted) {
            match row {
                Some(row) => contents.rows.insert(digest, row),
                None => contents.rows.remove(&digest),
            };
        }
        Ok(())
    }
}
