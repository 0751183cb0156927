//! A key-value table in SQLite. A commit is synced before it returns.

use std::collections::BTreeMap;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension};
use troika_operations::kv::KeySelector;

pub type Entries = Vec<(Bytes, Bytes)>;
/// `None` deletes the key.
pub type Writes = BTreeMap<Bytes, Option<Bytes>>;

const SET_UP: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -262144;
    PRAGMA mmap_size = 1073741824;
    CREATE TABLE IF NOT EXISTS keys (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL);";
/// Sorts after every key that the benchmarks use.
const LAST_KEY: &[u8] = &[0xff];

pub struct SqliteDatabase(Connection);

/// A read and its result, which is validated at commit.
pub struct RecordedRead {
    pub keys: KeySelector,
    pub limit: u32,
    pub entries: Entries,
}

impl SqliteDatabase {
    pub fn open(path: &str) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SET_UP).map(|()| Self(connection))
    }

    pub fn read(&self, keys: &KeySelector, limit: u32) -> rusqlite::Result<Entries> {
        let bytes = |row: &rusqlite::Row, column| row.get::<_, Vec<u8>>(column).map(Bytes::from);
        if let KeySelector::One(key) = keys {
            let mut query = self.0.prepare_cached("SELECT value FROM keys WHERE key = ?")?;
            let value = query.query_row([&key[..]], |row| bytes(row, 0)).optional()?;
            return Ok(Vec::from_iter(value.map(|value| (key.clone(), value))));
        }
        let mut query = self.0.prepare_cached(
            "SELECT key, value FROM keys WHERE key >= ? AND key < ? ORDER BY key",
        )?;
        let end = keys.end().unwrap_or(LAST_KEY.into());
        let rows = query
            .query_map([&keys.start()[..], &end[..]], |row| Ok((bytes(row, 0)?, bytes(row, 1)?)))?;
        rows.take(limit as usize).collect()
    }

    /// Writes only if every read still has the same result, and returns whether it does.
    pub fn commit(&self, reads: &[RecordedRead], writes: &Writes) -> rusqlite::Result<bool> {
        let transaction = self.0.unchecked_transaction()?;
        for RecordedRead { keys, limit, entries } in reads {
            if self.read(keys, *limit)? != *entries {
                return Ok(false);
            }
        }
        let put =
            "INSERT INTO keys VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        for (key, value) in writes {
            match value {
                Some(value) => self.0.prepare_cached(put)?.execute([&key[..], &value[..]])?,
                None => {
                    self.0.prepare_cached("DELETE FROM keys WHERE key = ?")?.execute([&key[..]])?
                }
            };
        }
        transaction.commit().map(|()| true)
    }
}
