//! Connections to SQLite, whose pages SQLCipher encrypts and authenticates.

use std::path::Path;

use bytes::Bytes;
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params};
use troika_store::StoreError;
use troika_wire::MacKey;

/// An enclave has no coherent shared memory. With this, the process locks the file exclusively, and
/// its connections share the index of the write-ahead log on the heap.
const VFS: &str = "unix-excl";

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

/// The one column of the query's only row.
pub fn select(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
) -> Result<Option<Bytes>, StoreError> {
    let mut rows: Vec<Vec<u8>> = column(connection, query, parameters)?;
    Ok(rows.pop().map(Bytes::from))
}

/// The one column of all the query's rows.
pub fn column<T: FromSql, All: FromIterator<T>>(
    connection: &Connection,
    query: &str,
    parameters: impl Params,
) -> Result<All, StoreError> {
    let mut statement = connection.prepare_cached(query).map_err(to_store_error)?;
    let rows = statement.query_map(parameters, |row| row.get(0));
    rows.and_then(Iterator::collect).map_err(to_store_error)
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
