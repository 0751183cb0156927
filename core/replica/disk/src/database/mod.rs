//! The store's blocks on disk. Their bytes are in files that are only appended to, and SQLite holds
//! the head and a row with each block's place. So a block is written once, and SQLite's commit makes
//! it count.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::path::PathBuf;
use std::sync::Mutex;

use bytes::Bytes;
use troika_store::{Commit, Database, Lifetime, RowId, StoreError, lock};

use self::reader::Reader;
pub use self::reader::salvage;
use self::writer::Writer;
use crate::{Disk, DiskOpenError, block_file, sqlite, unavailable};

/// The file with the lowest share of live rows, if deleted rows take more than both 4 MiB and a
/// fifth of all files. Freeing a byte then copies at most four.
const SELECT_SPARSEST_FILE: &str = "
    SELECT id FROM files
    WHERE (SELECT sum(bytes - live_bytes) > max(4 << 20, sum(bytes) / 5) FROM files)
    ORDER BY 1.0 * live_bytes / bytes LIMIT 1";
const COPIED_BYTES_PER_STEP: usize = 4 << 20;

type FileId = i64;

pub struct FileDatabase {
    dir: PathBuf,
    reader: Mutex<Reader>,
    writer: Mutex<Writer>,
}

impl FileDatabase {
    pub fn open(disk: &Disk) -> Result<Self, DiskOpenError> {
        let (dir, writer) = (disk.data_dir(), Mutex::new(Writer::open(disk)?));
        Ok(Self { reader: Mutex::new(Reader::open(&dir, disk.database, &disk.key)?), writer, dir })
    }
}

impl Database for FileDatabase {
    fn get(&self, row: RowId) -> Result<Option<Bytes>, StoreError> {
        lock(&self.reader).get(row)
    }

    fn row_ids(&self, first: RowId, count: usize) -> Result<Vec<RowId>, StoreError> {
        // With a bare parameter as its limit, SQLite would compile the query at each call.
        let query = "SELECT id FROM blocks WHERE id >= ? ORDER BY id LIMIT ? + 0";
        sqlite::column(&lock(&self.reader).connection, query, (first, count))
    }

    fn head(&self) -> Result<Option<Bytes>, StoreError> {
        sqlite::select(&lock(&self.reader).connection, "SELECT bytes FROM head", ())
    }

    fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        for (id, salt) in lock(&self.writer).commit(commit)? {
            // This also waits for a read that found its row before the commit.
            lock(&self.reader).open_files.remove(&id);
            block_file::delete(&self.dir, &salt).map_err(unavailable("delete unused blocks"))?;
        }
        Ok(())
    }

    /// Moves live rows out of the sparsest file, which is deleted with its last row.
    fn shrink(&self) -> Result<bool, StoreError> {
        let rows: Vec<RowId> = {
            let mut writer = lock(&self.writer);
            let sparsest: Vec<_> = sqlite::column(&writer.connection, SELECT_SPARSEST_FILE, ())?;
            let [file] = sparsest[..] else { return Ok(false) };
            writer.close(file);
            sqlite::column(&writer.connection, "SELECT id FROM blocks WHERE file = ?", [file])?
        };
        let (mut rows, mut moved, mut bytes) = (rows.into_iter(), Vec::new(), 0);
        while bytes < COPIED_BYTES_PER_STEP
            && let Some(row) = rows.next()
            && let Some(block) = self.get(row)?
        {
            bytes += block.len();
            moved.push((row, block, Lifetime::Long));
        }
        if moved.is_empty() {
            return Err(StoreError::Damaged("the index of the blocks contradicts itself".into()));
        }
        self.commit(Commit { written: &moved, ..Commit::default() }).map(|()| true)
    }
}
