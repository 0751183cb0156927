//! Finds a block in the index, and reads it from its file.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use hashlink::LruCache;
use rusqlite::{Connection, OptionalExtension, Row};
use troika_store::{RowId, Salvage, StoreError};
use troika_wire::MacKey;

use super::FileId;
use crate::block_file::{BlockFile, Extent};
use crate::sqlite::{self, to_store_error};

const OPEN_FILES_MAX: usize = 256;
const SELECT_BLOCK: &str = "SELECT file, start, length FROM blocks WHERE id = ?";

pub struct Reader {
    pub connection: Connection,
    dir: PathBuf,
    key: MacKey,
    pub open_files: LruCache<FileId, BlockFile>,
}

impl Reader {
    pub fn open(dir: &Path, database: &str, key: &MacKey) -> Result<Self, StoreError> {
        let connection = sqlite::connect(&dir.join(database), key)?;
        connection.execute_batch("PRAGMA cache_size = -8192").map_err(to_store_error)?;
        let open_files = LruCache::new(OPEN_FILES_MAX);
        Ok(Self { connection, dir: dir.to_owned(), key: key.clone(), open_files })
    }

    pub fn get(&mut self, row: RowId) -> Result<Option<Bytes>, StoreError> {
        let place = |it: &Row| Ok((it.get(0)?, Extent { offset: it.get(1)?, length: it.get(2)? }));
        let query = self.connection.prepare_cached(SELECT_BLOCK);
        let found = query.and_then(|mut query| query.query_row([row], place).optional());
        let Some((id, extent)) = found.map_err(to_store_error)? else { return Ok(None) };
        if let Some(file) = self.open_files.get_mut(&id) {
            return file.read(row, extent).map(Some);
        }
        let query = self.connection.prepare_cached("SELECT salt FROM files WHERE id = ?");
        let salt = query.and_then(|mut query| query.query_row([id], |it| it.get(0)));
        let mut file = BlockFile::open(&self.dir, &self.key, &salt.map_err(to_store_error)?)?;
        let bytes = file.read(row, extent)?;
        self.open_files.insert(id, file);
        Ok(Some(bytes))
    }
}

/// SQLCipher rejects every call after it has met a damaged page, so this then connects again.
pub fn salvage(dir: PathBuf, database: &'static str, key: MacKey) -> Salvage {
    let is_usable = |reader: &Reader| reader.connection.prepare_cached(SELECT_BLOCK).is_ok();
    let open = move || Reader::open(&dir, database, &key).ok().filter(is_usable);
    let mut reader = open();
    Box::new(move |row| {
        reader.as_mut()?.get(row).unwrap_or_else(|_| {
            drop(reader.take());
            reader = open();
            None
        })
    })
}
