//! How the sites lie in the state, and one operation's view of it. Nothing is written before
//! `commit`, so a refusal at any point changes nothing.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_execution::Transaction;
use troika_operations::site::{BlobId, FolderId, Refusal, SiteSettings};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::Credential;
use troika_wire::level::LEVEL_MIN;

/// Its encoding is the key, so new variants go at the end. The key-value service's keys and the
/// apps' own begin with 64 or more.
#[derive(Clone, Copy, Serialize)]
pub enum Key<'a> {
    Ledger,
    Settings,
    Hosts,
    Certificate(&'a str),
    TokenNames,
    Token(Credential),
    Site(&'a str),
    Locks(&'a str),
    Drafts,
    Rules(FolderId),
    Entry(FolderId, &'a str),
    EntryCount(FolderId),
    Names(FolderId, u32),
    Uploads,
    Blob(BlobId),
    Chunk(BlobId, u32),
    Discarded(u64),
    Retired(u64),
    Government,
    AuditLength,
    Audit(u64),
    /// The next piece of a restore, or none once that has ended.
    Import,
    Mounts,
    App(u64),
    AppUsage(u64),
    /// A chunk of a version.
    AppCode(u64, u64, u32),
    UnsweptApps,
    AppPace,
    AppRepliesKept,
    TxnRepliesKept,
    /// Of a site, and of an app.
    Releases(&'a str),
    Versions(u64),
    /// By the root of a release or a draft.
    TreeSummary(FolderId),
    /// The number of its audit entry.
    LastSigned,
    Migration,
}

/// The space in use, and the ends of the two queues of what is no longer.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub used_bytes: u64,
    last_id: u64,
    pub discarded: Queue,
    pub retired: Queue,
    pub retired_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    first: u64,
    end: u64,
}

impl Queue {
    pub fn push(&mut self) -> u64 {
        self.end += 1;
        self.end - 1
    }

    pub fn front(&self) -> Option<u64> {
        (self.first < self.end).then_some(self.first)
    }

    pub fn pop(&mut self) {
        self.first += 1;
    }
}

pub struct Records<'a, 'state> {
    transaction: &'a mut Transaction<'state>,
    changed: BTreeMap<Bytes, Option<Bytes>>,
    freed_chunks: Vec<Bytes>,
    announced: Vec<Bytes>,
    /// As it was, and as it is.
    ledger: Option<(Ledger, Ledger)>,
}

impl<'a, 'state> Records<'a, 'state> {
    pub fn new(transaction: &'a mut Transaction<'state>) -> Self {
        let (changed, freed_chunks, announced, ledger) = Default::default();
        Self { transaction, changed, freed_chunks, announced, ledger }
    }

    /// A reply that has asked for it is not cached.
    pub fn time(&mut self) -> UnixMs {
        self.transaction.time()
    }

    /// Then the operation is from the log of release 0.1.0, and must do what it did there.
    pub fn is_level_3(&self) -> bool {
        self.transaction.level() < LEVEL_MIN
    }

    pub fn load_bytes(&mut self, key: Key) -> Option<Bytes> {
        let key = Bytes::from(encode(&key));
        self.changed.get(&key).cloned().unwrap_or_else(|| self.transaction.get(key))
    }

    pub fn load<T: DeserializeOwned>(&mut self, key: Key) -> Option<T> {
        decode(&self.load_bytes(key)?).ok()
    }

    /// As it was before this operation. The reply does not depend on it.
    pub fn peek<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        decode(&self.transaction.peek(&encode(&key))?).ok()
    }

    /// Ends the replies that depend on the key, as a write would.
    pub fn announce(&mut self, key: Key) {
        self.announced.push(encode(&key).into());
    }

    pub fn load_or_default<T: DeserializeOwned + Default>(&mut self, key: Key) -> T {
        self.load(key).unwrap_or_default()
    }

    pub fn store_bytes(&mut self, key: Key, value: Bytes) {
        self.changed.insert(encode(&key).into(), Some(value));
    }

    pub fn store(&mut self, key: Key, value: &impl Serialize) {
        self.store_bytes(key, encode(value).into());
    }

    /// An empty list takes no key.
    pub fn store_list<T: Serialize>(&mut self, key: Key, list: &[T]) {
        if list.is_empty() { self.delete(key) } else { self.store(key, &list) }
    }

    pub fn delete(&mut self, key: Key) {
        self.changed.insert(encode(&key).into(), None);
    }

    /// For a key that level 3 does not have. A backup under way notes even a deletion of nothing.
    pub fn delete_above_level_3(&mut self, key: Key) {
        if !self.is_level_3() {
            self.delete(key);
        }
    }

    /// The chunk must exist.
    pub fn free_chunk(&mut self, blob: BlobId, index: u32) {
        self.freed_chunks.push(encode(&Key::Chunk(blob, index)).into());
    }

    pub fn freed_chunks(&self) -> usize {
        self.freed_chunks.len()
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        let ledger = self.ledger.unwrap_or_else(|| {
            let stored = self.load_or_default(Key::Ledger);
            (stored, stored)
        });
        &mut self.ledger.insert(ledger).1
    }

    pub fn new_id(&mut self) -> u64 {
        let ledger = self.ledger();
        ledger.last_id += 1;
        ledger.last_id
    }

    /// A full site still takes whatever does not make it fuller.
    pub fn check_room(&mut self) -> Result<(), Refusal> {
        let grown = self.ledger.filter(|(before, after)| after.used_bytes > before.used_bytes);
        let Some((_, Ledger { used_bytes, .. })) = grown else { return Ok(()) };
        let limit_bytes = self.load_or_default::<SiteSettings>(Key::Settings).storage_bytes;
        if used_bytes > limit_bytes { Err(Refusal::StorageFull { limit_bytes }) } else { Ok(()) }
    }

    pub fn commit(mut self) {
        if let Some((_, ledger)) = self.ledger.filter(|(before, after)| before != after) {
            self.store(Key::Ledger, &ledger);
        }
        for (key, value) in self.changed {
            match value {
                Some(value) => self.transaction.put(key, value),
                None => self.transaction.delete(key),
            }
        }
        self.freed_chunks.into_iter().for_each(|key| self.transaction.delete_present(key));
        self.announced.into_iter().for_each(|key| self.transaction.announce(key));
    }
}
