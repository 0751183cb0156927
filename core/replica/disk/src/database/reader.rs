//! Finds a block in the index, and reads it from its file.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use hashlink::LruCache;
use rusqlite::{Connection, OptionalExtension, Row};
use troika_store::{RowId, Salvage, StoreError};
use troika_wire::MacKey;

use super::FileId;
use crate::block_file::{BlockFile, Extent, Salt};
use crate::sqlite::{self, to_store_error};

const OPEN_FILES_MAX: usize = 256;
/// One query, because a commit between two could remove the file.
const SELECT_PLACE: &str = "SELECT file, salt, start, length FROM blocks JOIN files ON files.id = file WHERE blocks.id = ?";

type Place = (FileId, Salt, Extent);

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
        self.find(row).map_err(to_store_error)?.map(|place| self.read(row, place)).transpose()
    }

    fn find(&self, row: RowId) -> rusqlite::Result<Option<Place>> {
        let place = |it: &Row| {
            Ok((it.get(0)?, it.get(1)?, Extent { offset: it.get(2)?, length: it.get(3)? }))
        };
        self.connection.prepare_cached(SELECT_PLACE)?.query_row([row], place).optional()
    }

    fn read(&mut self, row: RowId, (id, salt, extent): Place) -> Result<Bytes, StoreError> {
        if let Some(file) = self.open_files.get_mut(&id) {
            return file.read(row, extent);
        }
        let mut file = BlockFile::open(&self.dir, &self.key, &salt)?;
        let bytes = file.read(row, extent);
        self.open_files.insert(id, file);
        bytes
    }
}

/// SQLCipher rejects every call after it has met a damaged page, so this then connects again.
pub fn salvage(dir: PathBuf, database: &'static str, key: MacKey) -> Salvage {
    let is_usable = |reader: &Reader| reader.connection.prepare_cached(SELECT_PLACE).is_ok();
    let open = move || Reader::open(&dir, database, &key).ok().filter(is_usable);
    let mut reader = open();
    Box::new(move |row| {
        let Ok(place) = reader.as_ref()?.find(row) else {
            drop(reader.take());
            reader = open();
            return None;
        };
        reader.as_mut()?.read(row, place?).ok()
    })
}
