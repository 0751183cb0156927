//! The store's blocks in SQLite, which SQLCipher encrypts and authenticates page by page.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Params};
use troika_store::{Commit, Database, RowId, Salvage, StoreError};
use troika_wire::MacKey;

use crate::{DiskOpenError, FORMAT};

/// An enclave has no coherent shared memory. With this, the process locks the file exclusively, and
/// its connections share the index of the write-ahead log on the heap.
const VFS: &str = "unix-excl";
/// A deleted row is encrypted like the rest, and overwriting it would double its cost.
const WRITER_SETTINGS: &str = "
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA cache_size = -4096;";
/// `block_ids` lists the rows without reading the pages of their bytes.
const SCHEMA: &str = "
    CREATE TABLE blocks (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
    CREATE TABLE block_ids (id INTEGER PRIMARY KEY);
    CREATE TABLE head (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);";
const SELECT_BLOCK: &str = "SELECT bytes FROM blocks WHERE id = ?";
/// The file begins to shrink once its free pages exceed both this and a quarter of all pages.
const FREE_PAGES_KEPT: i64 = 1024;
const SHRINK_STEP: &str = "PRAGMA incremental_vacuum(1024)";

pub struct Sqlite {
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    is_shrinking: AtomicBool,
}

/// Reads nothing from the file yet.
pub fn connect(path: &Path, key: &MacKey) -> Result<Connection, StoreError> {
    let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), VFS)
        .map_err(to_store_error)?;
    // SQLCipher would log that Occlum has no `mlock`. Setting its first key resets the log level.
    let settings = format!(
        "PRAGMA cipher_log_source = NONE; PRAGMA key = \"x'{}'\";
         PRAGMA cipher_hmac_algorithm = HMAC_SHA256; PRAGMA temp_store = MEMORY;",
        hex::encode(key.derive("database").tag("key").0)
    );
    // An error here means a lack of memory, not damage.
    let unusable = |_| StoreError::Unavailable("cannot set the database's key".into());
    connection.execute_batch(&settings).map_err(unusable)?;
    Ok(connection)
}

/// The one column of the query's first row.
pub fn select(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
) -> Result<Option<Bytes>, StoreError> {
    let mut statement = connection.prepare_cached(query).map_err(to_store_error)?;
    let row = statement.query_row(parameters, |row| row.get::<_, Vec<u8>>(0)).optional();
    Ok(row.map_err(to_store_error)?.map(Bytes::from))
}

/// SQLCipher rejects every call after it has met a damaged page, so this then connects again.
pub fn salvage(path: PathBuf, key: MacKey) -> Salvage {
    let open =
        move || connect(&path, &key).ok().filter(|it| it.prepare_cached(SELECT_BLOCK).is_ok());
    let mut connection = open();
    Box::new(move |row| {
        select(connection.as_ref()?, SELECT_BLOCK, [row]).unwrap_or_else(|_| {
            drop(connection.take());
            connection = open();
            None
        })
    })
}

impl Sqlite {
    pub fn open(path: &Path, key: &MacKey) -> Result<Self, DiskOpenError> {
        let writer = connect(path, key)?;
        writer.execute_batch(WRITER_SETTINGS).map_err(to_store_error)?;
        match pragma(&writer, "user_version").map_err(to_store_error)? {
            0 => writer
                .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))
                .map_err(to_store_error)?,
            format if format > FORMAT.into() => {
                return Err(DiskOpenError::NewerFormat(format as u16));
            }
            _ => {}
        }
        let (reader, writer) = (Mutex::new(connect(path, key)?), Mutex::new(writer));
        Ok(Self { reader, writer, is_shrinking: AtomicBool::new(false) })
    }

    fn write(&self, Commit { written, deleted, head }: Commit) -> rusqlite::Result<()> {
        let mut writer = lock(&self.writer);
        let transaction = writer.transaction()?;
        for (row, bytes) in written {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO blocks VALUES (?, ?)")?
                .execute((row, &bytes[..]))?;
            transaction
                .prepare_cached("INSERT OR IGNORE INTO block_ids VALUES (?)")?
                .execute([row])?;
        }
        for row in deleted {
            transaction.prepare_cached("DELETE FROM blocks WHERE id = ?")?.execute([row])?;
            transaction.prepare_cached("DELETE FROM block_ids WHERE id = ?")?.execute([row])?;
        }
        if let Some(head) = head {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO head VALUES (0, ?)")?
                .execute([head])?;
        }
        transaction.commit()
    }

    fn shrink_once(&self) -> rusqlite::Result<bool> {
        let writer = lock(&self.writer);
        let has_much_free = pragma(&writer, "freelist_count")?
            > FREE_PAGES_KEPT.max(pragma(&writer, "page_count")? / 4);
        if !has_much_free && !self.is_shrinking.load(Ordering::Relaxed) {
            return Ok(false);
        }
        // The pragma frees one page for each row that it returns.
        writer.prepare(SHRINK_STEP)?.query_map((), |_| Ok(()))?.collect::<Result<(), _>>()?;
        let has_more = pragma(&writer, "freelist_count")? > 0;
        self.is_shrinking.store(has_more, Ordering::Relaxed);
        if !has_more {
            writer.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(has_more)
    }
}

impl Database for Sqlite {
    fn get(&self, row: RowId) -> Result<Option<Bytes>, StoreError> {
        select(&lock(&self.reader), SELECT_BLOCK, [row])
    }

    fn row_ids(&self, first: RowId, count: usize) -> Result<Vec<RowId>, StoreError> {
        let reader = lock(&self.reader);
        let query = reader.prepare_cached("SELECT id FROM block_ids WHERE id >= ? ORDER BY id");
        let rows = query.and_then(|mut query| {
            query.query_map([first], |row| row.get(0))?.take(count).collect()
        });
        rows.map_err(to_store_error)
    }

    fn head(&self) -> Result<Option<Bytes>, StoreError> {
        select(&lock(&self.reader), "SELECT bytes FROM head", ())
    }

    fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        self.write(commit).map_err(to_store_error)
    }

    fn shrink(&self) -> Result<bool, StoreError> {
        self.shrink_once().map_err(to_store_error)
    }
}

fn lock(connection: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn pragma(connection: &Connection, name: &str) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, name, |row| row.get(0))
}

/// SQLCipher reports a page that fails its check as a plain error, which is `Unknown` here.
pub fn to_store_error(error: rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            StoreError::Damaged(format!("the database is damaged: {error}"))
        }
        // The disk is not at fault, so abort as a failed Rust allocation does. The agent matches
        // this message.
        Some(ErrorCode::OutOfMemory) => {
            eprintln!("memory allocation of SQLite failed");
            std::process::abort()
        }
        _ => StoreError::Unavailable(format!("cannot use the database: {error}")),
    }
}
