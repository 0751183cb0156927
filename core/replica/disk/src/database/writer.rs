//! Appends blocks to files, and then enters them in the index.

use std::collections::BTreeSet;

use bytes::Bytes;
use rusqlite::Connection;
use troika_store::{Commit, Lifetime, RowId, StoreError};

use super::FileId;
use crate::block_file::{self, BlockFile, Extent, Salt};
use crate::sqlite::{self, to_store_error};
use crate::{Disk, DiskOpenError, FORMAT, unavailable};

/// A file that has reached this size gets no more blocks.
const FILE_BYTES: u64 = 16 << 20;
/// A replaced row must fire the trigger for deletions. A deleted row is encrypted like the rest, so
/// it need not be overwritten.
const SETTINGS: &str = "
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA recursive_triggers = ON;
    PRAGMA secure_delete = OFF;
    PRAGMA wal_autocheckpoint = 128;
    PRAGMA journal_size_limit = 1048576;";
/// No file's id is used twice, because the reader keeps files open by their ids.
const SCHEMA: &str = "
    CREATE TABLE head (id INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
    CREATE TABLE files (
        id INTEGER PRIMARY KEY AUTOINCREMENT, salt BLOB NOT NULL,
        bytes INTEGER NOT NULL DEFAULT 0, live_bytes INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, file INTEGER NOT NULL, start INTEGER NOT NULL, length INTEGER NOT NULL);
    CREATE INDEX blocks_by_file ON blocks (file);
    CREATE TRIGGER added AFTER INSERT ON blocks BEGIN
        UPDATE files SET bytes = NEW.start + NEW.length, live_bytes = live_bytes + NEW.length
        WHERE id = NEW.file;
    END;
    CREATE TRIGGER removed AFTER DELETE ON blocks BEGIN
        UPDATE files SET live_bytes = live_bytes - OLD.length WHERE id = OLD.file;
    END;";

pub struct Writer {
    pub connection: Connection,
    disk: Disk,
    /// The file that gets the blocks of each lifetime.
    open_files: [Option<(FileId, BlockFile)>; 2],
}

impl Writer {
    /// Also deletes the files that a crash has left outside the index.
    pub fn open(disk: &Disk) -> Result<Self, DiskOpenError> {
        let dir = disk.data_dir();
        let connection = sqlite::connect(&dir.join(disk.database), &disk.key)?;
        connection.execute_batch(SETTINGS).map_err(to_store_error)?;
        match sqlite::pragma(&connection, "user_version").map_err(to_store_error)? {
            0 => connection
                .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))
                .map_err(to_store_error)?,
            format if format > FORMAT.into() => {
                return Err(DiskOpenError::NewerFormat(format as u16));
            }
            _ => {}
        }
        let indexed: BTreeSet<Salt> = sqlite::column(&connection, "SELECT salt FROM files", ())?;
        let mut salts = block_file::list(&dir).map_err(unavailable("list the blocks"))?;
        salts.retain(|salt| !indexed.contains(salt));
        let deleted = salts.iter().try_for_each(|salt| block_file::delete(&dir, salt));
        deleted.map_err(unavailable("delete unused blocks"))?;
        Ok(Self { connection, disk: disk.clone(), open_files: [None, None] })
    }

    /// Returns the files that it has removed from the index, because they have no blocks left.
    pub fn commit(&mut self, commit: Commit) -> Result<Vec<(FileId, Salt)>, StoreError> {
        self.connection.execute_batch("BEGIN").map_err(to_store_error)?;
        for lifetime in [Lifetime::Short, Lifetime::Long] {
            let rows = commit.written.iter().filter(|(.., it)| *it == lifetime);
            let rows = Vec::from_iter(rows.map(|(row, bytes, _)| (*row, bytes)));
            if !rows.is_empty() {
                self.append(lifetime, &rows)?;
            }
        }
        let emptied = self.finish(commit).map_err(to_store_error)?;
        emptied.iter().for_each(|(id, _)| self.close(*id));
        Ok(emptied)
    }

    /// The file gets no more blocks.
    pub fn close(&mut self, id: FileId) {
        for file in &mut self.open_files {
            file.take_if(|(open, _)| *open == id);
        }
    }

    fn append(&mut self, lifetime: Lifetime, rows: &[(RowId, &Bytes)]) -> Result<(), StoreError> {
        let open = self.open_files[lifetime as usize].take();
        let open = open.filter(|(_, file)| file.written_bytes < FILE_BYTES);
        let (id, mut file) = open.map_or_else(|| self.create_file(), Ok)?;
        let extents = file.append(rows).map_err(unavailable("write blocks"))?;
        self.open_files[lifetime as usize] = Some((id, file));

        let insert = "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?, ?)";
        let mut insert = self.connection.prepare_cached(insert).map_err(to_store_error)?;
        for ((row, _), Extent { offset, length }) in rows.iter().zip(extents) {
            insert.execute((row, id, offset, length)).map_err(to_store_error)?;
        }
        Ok(())
    }

    fn create_file(&self) -> Result<(FileId, BlockFile), StoreError> {
        let (file, salt) = BlockFile::create(&self.disk.data_dir(), &self.disk.key)
            .and_then(|created| (self.disk.sync_folders)().map(|()| created))
            .map_err(unavailable("write blocks"))?;
        let inserted = self.connection.execute("INSERT INTO files (salt) VALUES (?)", [salt]);
        inserted.map(|_| (self.connection.last_insert_rowid(), file)).map_err(to_store_error)
    }

    fn finish(
        &self,
        Commit { deleted, head, .. }: Commit,
    ) -> rusqlite::Result<Vec<(FileId, Salt)>> {
        let connection = &self.connection;
        let mut delete = connection.prepare_cached("DELETE FROM blocks WHERE id = ?")?;
        deleted.iter().try_for_each(|row| delete.execute([row]).map(drop))?;
        if let Some(head) = head {
            connection
                .prepare_cached("INSERT OR REPLACE INTO head VALUES (0, ?)")?
                .execute([head])?;
        }
        let emptied = connection
            .prepare_cached("DELETE FROM files WHERE live_bytes = 0 RETURNING id, salt")?
            .query_map((), |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        connection.execute_batch("COMMIT").map(|()| emptied)
    }
}
