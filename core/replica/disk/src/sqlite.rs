//! The state's rows in SQLite, which SQLCipher encrypts and authenticates page by page.

use std::path::Path;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params};
use troika_store::{Database, StoreError};
use troika_wire::{Digest, MacKey};

use crate::{FORMAT, OpenError};

/// An enclave has no coherent shared memory, so the connection holds the file alone.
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
/// Fewer free pages than this, or than a quarter of the file, are left for reuse.
const FREE_PAGES_KEPT: i64 = 1024;

pub struct Sqlite(Connection);

impl Sqlite {
    pub fn open(path: &Path, key: &MacKey) -> Result<Self, OpenError> {
        let connection = Connection::open(path).map_err(explain)?;
        // SQLCipher's log would complain that Occlum has no `mlock`. Its first key resets the level.
        let key = format!(
            "PRAGMA cipher_log_source = NONE; PRAGMA key = \"x'{}'\";",
            hex::encode(key.tag("key").0)
        );
        // This reads no page. It gives a plain error for a want of memory, which is no damage.
        let unusable = |_| StoreError::Unavailable("cannot set the database's key".into());
        connection.execute_batch(&key).map_err(unusable)?;
        connection.execute_batch(SETTINGS).map_err(explain)?;
        let database = Self(connection);
        match database.number("user_version")? {
            0 => {
                database.run(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?
            }
            format if format > FORMAT.into() => return Err(OpenError::NewerFormat(format as u16)),
            _ => {}
        }
        Ok(database)
    }

    fn run(&self, statements: &str) -> Result<(), StoreError> {
        self.0.execute_batch(statements).map_err(explain)
    }

    fn number(&self, pragma: &str) -> Result<i64, StoreError> {
        self.0.pragma_query_value(None, pragma, |row| row.get(0)).map_err(explain)
    }

    fn read(&self, query: &str, parameters: impl Params) -> Result<Option<Vec<u8>>, StoreError> {
        let mut statement = self.0.prepare_cached(query).map_err(explain)?;
        statement.query_row(parameters, |row| row.get(0)).optional().map_err(explain)
    }

    fn write(&self, statement: &str, parameters: impl Params) -> Result<(), StoreError> {
        if self.0.is_autocommit() {
            self.run("BEGIN")?;
        }
        self.0
            .prepare_cached(statement)
            .and_then(|mut one| one.execute(parameters))
            .map(drop)
            .map_err(explain)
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
        let shrinks =
            self.number("freelist_count")? > FREE_PAGES_KEPT.max(self.number("page_count")? / 4);
        if shrinks {
            // It frees one page for each step.
            let mut vacuum = self.0.prepare("PRAGMA incremental_vacuum").map_err(explain)?;
            vacuum
                .query_map((), |_| Ok(()))
                .and_then(Iterator::collect::<Result<(), _>>)
                .map_err(explain)?;
        }
        self.run(if shrinks { "COMMIT; PRAGMA wal_checkpoint(TRUNCATE);" } else { "COMMIT" })
    }

    fn commit_rows(&mut self) -> Result<(), StoreError> {
        if self.0.is_autocommit() { Ok(()) } else { self.run("COMMIT") }
    }
}

/// SQLCipher reports a page that fails its check as a plain error, which is `Unknown` here.
fn explain(error: rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            StoreError::Damaged(format!("the database is damaged: {error}"))
        }
        // The disk is not at fault, so this ends as Rust's allocations do. The agent knows the words.
        Some(ErrorCode::OutOfMemory) => {
            eprintln!("memory allocation of SQLite failed");
            std::process::abort()
        }
        _ => StoreError::Unavailable(format!("cannot use the database: {error}")),
    }
}
