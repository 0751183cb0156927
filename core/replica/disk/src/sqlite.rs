//! The state's rows in SQLite, which SQLCipher encrypts and authenticates page by page.

use std::path::Path;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params};
use troika_store::{Database, StoreError};
use troika_wire::{Digest, MacKey};

use crate::{DiskOpenError, FORMAT};

/// An enclave has no coherent shared memory, so the connection locks the file exclusively.
const SETTINGS: &str = "
    PRAGMA cipher_hmac_algorithm = HMAC_SHA256;
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA cache_size = -32768;
    PRAGMA temp_store = MEMORY;";
const SCHEMA: &str = "
    CREATE TABLE nodes (digest BLOB NOT NULL UNIQUE, row BLOB NOT NULL);
    CREATE TABLE head (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);";
/// The file shrinks only if its free pages exceed both this and a quarter of all pages.
const FREE_PAGES_KEPT: i64 = 1024;

pub struct Sqlite(Connection);

impl Sqlite {
    pub fn open(path: &Path, key: &MacKey) -> Result<Self, DiskOpenError> {
        let connection = Connection::open(path).map_err(to_store_error)?;
        // SQLCipher would log that Occlum has no `mlock`. Setting its first key resets the log
        // level.
        let key = format!(
            "PRAGMA cipher_log_source = NONE; PRAGMA key = \"x'{}'\";",
            hex::encode(key.tag("key").0)
        );
        // Setting the key reads no page, so an error here means a lack of memory, not damage.
        let unusable = |_| StoreError::Unavailable("cannot set the database's key".into());
        connection.execute_batch(&key).map_err(unusable)?;
        connection.execute_batch(SETTINGS).map_err(to_store_error)?;
        let database = Self(connection);
        match database.pragma_value("user_version")? {
            0 => database
                .execute(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?,
            format if format > FORMAT.into() => {
                return Err(DiskOpenError::NewerFormat(format as u16));
            }
            _ => {}
        }
        Ok(database)
    }

    fn execute(&self, statements: &str) -> Result<(), StoreError> {
        self.0.execute_batch(statements).map_err(to_store_error)
    }

    fn pragma_value(&self, pragma: &str) -> Result<i64, StoreError> {
        self.0.pragma_query_value(None, pragma, |row| row.get(0)).map_err(to_store_error)
    }

    fn read(&self, query: &str, parameters: impl Params) -> Result<Option<Vec<u8>>, StoreError> {
        let mut statement = self.0.prepare_cached(query).map_err(to_store_error)?;
        statement.query_row(parameters, |row| row.get(0)).optional().map_err(to_store_error)
    }

    fn write(&self, statement: &str, parameters: impl Params) -> Result<(), StoreError> {
        if self.0.is_autocommit() {
            self.execute("BEGIN")?;
        }
        let mut statement = self.0.prepare_cached(statement).map_err(to_store_error)?;
        statement.execute(parameters).map(drop).map_err(to_store_error)
    }
}

impl Database for Sqlite {
    fn get(&mut self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.read("SELECT row FROM nodes WHERE digest = ?", [digest.0])
    }

    fn put(&mut self, digest: &Digest, row: &[u8]) -> Result<(), StoreError> {
        self.write("INSERT OR IGNORE INTO nodes VALUES (?, ?)", (digest.0, row))
    }

    fn delete(&mut self, digest: &Digest) -> Result<(), StoreError> {
        self.write("DELETE FROM nodes WHERE digest = ?", [digest.0])
    }

    fn head(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        self.read("SELECT bytes FROM head", ())
    }

    fn commit(&mut self, head: &[u8]) -> Result<(), StoreError> {
        self.write("INSERT OR REPLACE INTO head VALUES (0, ?)", [head])?;
        let shrinks = self.pragma_value("freelist_count")?
            > FREE_PAGES_KEPT.max(self.pragma_value("page_count")? / 4);
        if shrinks {
            // The pragma frees one page per step.
            let mut vacuum = self.0.prepare("PRAGMA incremental_vacuum").map_err(to_store_error)?;
            let steps = vacuum.query_map((), |_| Ok(()));
            steps.and_then(Iterator::collect::<Result<(), _>>).map_err(to_store_error)?;
        }
        self.execute(if shrinks { "COMMIT; PRAGMA wal_checkpoint(TRUNCATE);" } else { "COMMIT" })
    }

    fn commit_rows(&mut self) -> Result<(), StoreError> {
        if self.0.is_autocommit() { Ok(()) } else { self.execute("COMMIT") }
    }
}

/// SQLCipher reports a page that fails its check as a plain error, which is `Unknown` here.
fn to_store_error(error: rusqlite::Error) -> StoreError {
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
