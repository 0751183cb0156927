//! A replica's encrypted files: the write-ahead log, and the store's database. This crate is part of
//! the replica, so it sees the data but is not trusted for integrity. Start with [`Disk::open`].
//! docs/internals/storage.md describes the formats.

mod block_file;
mod cipher;
mod database;
mod log;
pub mod segment;
pub mod sqlite;

use std::path::PathBuf;
use std::{fs, io};

use bytes::Bytes;
use troika_store::{RecoveredState, Snapshot, Store, StoreError, Thresholds};
use troika_wire::MacKey;
use troika_wire::health::AlarmKind;
use troika_wire::log::Append;

use crate::database::FileDatabase;
pub use crate::log::WriteAheadLog;

const FORMAT: u16 = 2;
const DATA: &str = "data";
pub const DATABASE: &str = "state.db";
/// The database's name while a file of format 1 has the usual one.
pub const CONVERTED_DATABASE: &str = "converted.db";
const QUARANTINE_FOLDERS: [(&str, AlarmKind); 2] =
    [("damaged", AlarmKind::Damaged), ("diverged", AlarmKind::Diverged)];
/// A node with less free space would be admitted and then fail again at once.
pub const FREE_BYTES_MIN: usize = 8 * 1024 * 1024;

type SyncFolders = fn() -> io::Result<()>;

#[derive(Debug)]
pub enum DiskOpenError {
    Store(StoreError),
    NewerFormat(u16),
}

impl From<StoreError> for DiskOpenError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// A node's folder, and the key that its data is encrypted under.
#[derive(Clone)]
pub struct Disk {
    pub dir: PathBuf,
    pub key: MacKey,
    pub database: &'static str,
    /// Fsyncs `dir` and its data folder, so that their file names are durable.
    pub sync_folders: SyncFolders,
}

impl Disk {
    /// Recovers the state and the log. Damaged files are quarantined, and the replica starts empty.
    pub fn open(&self) -> Result<(RecoveredState, WriteAheadLog), DiskOpenError> {
        match self.open_data() {
            Err(DiskOpenError::Store(StoreError::Damaged(why))) => {
                tracing::error!("{why}");
                self.quarantine(AlarmKind::Damaged)?;
                self.open_data()
            }
            opened => opened,
        }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(DATA)
    }

    pub fn has_database(&self) -> bool {
        self.data_dir().join(self.database).exists()
    }

    /// Moves the data folder aside. Only the first such folder is kept, because later data came
    /// from the peers.
    pub fn quarantine(&self, alarm_kind: AlarmKind) -> Result<(), StoreError> {
        let data = self.data_dir();
        let folder = QUARANTINE_FOLDERS.iter().find(|(_, kind)| *kind == alarm_kind);
        let (name, _) = folder.unwrap_or(&QUARANTINE_FOLDERS[0]);
        let moved = match self.alarm_kind() {
            Some(_) => fs::remove_dir_all(&data),
            None => fs::rename(&data, self.dir.join(name)),
        };
        moved.and_then(|()| (self.sync_folders)()).map_err(unavailable("set the data aside"))
    }

    /// Call this once a state from the peers has been saved.
    pub fn delete_quarantined(&self) {
        for (name, _) in QUARANTINE_FOLDERS {
            if fs::remove_dir_all(self.dir.join(name)).is_ok() {
                tracing::info!("the data is repaired, and the folder {name} is deleted");
            }
        }
    }

    fn alarm_kind(&self) -> Option<AlarmKind> {
        let found = QUARANTINE_FOLDERS.iter().find(|(name, _)| self.dir.join(name).exists());
        found.map(|(_, kind)| *kind)
    }

    /// Opens the database alone. Returns the saved state and its label.
    pub fn open_store(&self) -> Result<(Snapshot, Option<Bytes>), DiskOpenError> {
        let data = self.data_dir();
        fs::create_dir_all(&data)
            .and_then(|()| (self.sync_folders)())
            .map_err(unavailable("make the data folder"))?;
        let probe = data.join("room");
        let probe_result = fs::write(&probe, vec![0; FREE_BYTES_MIN]);
        fs::remove_file(&probe).ok();
        probe_result.map_err(unavailable("write 8 MiB"))?;

        Ok(Store::open(FileDatabase::open(self)?, Thresholds::PRODUCTION)?)
    }

    fn open_data(&self) -> Result<(RecoveredState, WriteAheadLog), DiskOpenError> {
        let (state, label) = self.open_store()?;
        let mut quarantined = QUARANTINE_FOLDERS.iter().flat_map(|(name, _)| {
            [CONVERTED_DATABASE, DATABASE].map(|file| (self.dir.join(name), file))
        });
        if let Some((dir, file)) = quarantined.find(|(dir, file)| dir.join(file).exists()) {
            state.store().set_salvage(database::salvage(dir, file, self.key.clone()));
        }
        let (log, appended) = self.open_log()?;
        Ok((RecoveredState { state, label, log: appended, alarm_kind: self.alarm_kind() }, log))
    }

    /// Reads the log, and changes nothing.
    pub fn check_log(&self) -> Result<(), DiskOpenError> {
        log::read(&self.data_dir(), &self.key.derive("log")).map(drop)
    }

    /// Reads the log, and begins a new file of it.
    pub fn open_log(&self) -> Result<(WriteAheadLog, Append), DiskOpenError> {
        WriteAheadLog::open(&self.data_dir(), self.key.derive("log"), self.sync_folders)
    }
}

fn unavailable(action: &str) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("cannot {action}: {error}"))
}

#[cfg(test)]
mod tests;
