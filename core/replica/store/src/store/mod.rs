//! Reads the nodes of states from a [`Database`].
//!
//! Rows are keyed by digest, so states share what they have in common.

mod saving;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::codec::decode;

use crate::cache::NodeCache;
use crate::node::{NodeRef, TrieNode};
use crate::{Database, State, StoreError};

/// No store is saved this often, and incrementing from here cannot overflow.
const GENERATION_MAX: u64 = u64::MAX / 2;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// Held for one statement at a time, so that reads go on during a save.
    database: Mutex<Box<dyn Database>>,
    cache: Mutex<NodeCache>,
    /// Held for a whole save.
    writer: Mutex<Writer>,
    pins: Mutex<VecDeque<Weak<u64>>>,
    failure: OnceLock<StoreError>,
}

#[derive(Default)]
struct Writer {
    head: Head,
    fetched_bytes: usize,
}

/// The store's root record. Committing it completes a save.
#[derive(Default, Serialize, Deserialize)]
struct Head {
    root: Option<NodeRef>,
    /// What the caller saved with the state: its certified checkpoint.
    label: Option<Bytes>,
    /// Counts the saves.
    generation: u64,
    /// The rows that the saved state does not use, each with the first generation that did not.
    garbage: BTreeMap<Digest, u64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// Returns the state that was saved last, with its label.
    pub fn open(
        mut database: impl Database + 'static,
    ) -> Result<(State, Option<Bytes>), StoreError> {
        let head = database.head()?.map_or(Ok(Head::default()), |bytes| decode(&bytes));
        let head = head.ok().filter(|head| head.generation <= GENERATION_MAX);
        let head = head.ok_or(StoreError::Damaged("the database's head is malformed".into()))?;
        let (root, label) =
            (head.root.map_or(TrieNode::Empty, TrieNode::Stored), head.label.clone());
        let store = Self(Arc::new(Shared {
            database: Mutex::new(Box::new(database)),
            cache: Mutex::default(),
            writer: Mutex::new(Writer { head, fetched_bytes: 0 }),
            pins: Mutex::default(),
            failure: OnceLock::new(),
        }));
        Ok((State { root, pin: store.pin(), store, dirty_keys: 0 }, label))
    }

    /// Once this is set, reads may have returned wrong results. Nothing computed since may be used.
    pub fn failure(&self) -> Option<&StoreError> {
        self.0.failure.get()
    }

    pub(crate) fn load(&self, digest: &Digest) -> TrieNode {
        if let Some(node) = lock(&self.0.cache).get(digest) {
            return node;
        }
        let read = self.read(digest).inspect(|node| lock(&self.0.cache).add(*digest, node.clone()));
        read.map_err(|error| self.fail(error)).unwrap_or_default()
    }

    /// While the pin is held, no row of the latest save or a later one is deleted.
    pub(crate) fn pin(&self) -> Arc<u64> {
        let pin = Arc::new(lock(&self.0.writer).head.generation);
        let mut pins = lock(&self.0.pins);
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push_back(Arc::downgrade(&pin));
        pin
    }

    /// Checking the digest also detects a page that was rolled back to an older version.
    fn read(&self, digest: &Digest) -> Result<TrieNode, StoreError> {
        let row = self.with_database(|database| database.get(digest))?;
        let node =
            row.and_then(|row| TrieNode::from_row(&row)).filter(|node| node.digest() == *digest);
        node.ok_or_else(|| {
            StoreError::Damaged("a part of the state is missing from the database".into())
        })
    }

    /// Even a failed read may have rolled back the open transaction, so no call follows an error.
    fn with_database<T>(
        &self,
        call: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut database = lock(&self.0.database);
        self.failure().cloned().map_or(Ok(()), Err)?;
        call(&mut **database).inspect_err(|error| self.fail(error.clone()))
    }

    fn fail(&self, error: StoreError) {
        self.0.failure.get_or_init(|| error);
    }
}

#[cfg(test)]
mod tests;
