//! A replica's files. docs/storage.md gives their formats.

mod log;
pub mod segment;
mod sqlite;

use std::path::PathBuf;
use std::{fs, io};

use troika_store::{Recovered, Store, StoreError};
use troika_wire::MacKey;
use troika_wire::health::AlarmKind;

pub use crate::log::Log;
use crate::sqlite::Sqlite;

const FORMAT: u16 = 1;
const DATA: &str = "data";
const SET_ASIDE: [(&str, AlarmKind); 2] =
    [("damaged", AlarmKind::Damaged), ("diverged", AlarmKind::Diverged)];
/// A node with less room would be admitted only to fail again at once.
pub const ROOM_BYTES: usize = 8 * 1024 * 1024;

type SyncFolders = fn() -> io::Result<()>;

#[derive(Debug)]
pub enum OpenError {
    Store(StoreError),
    NewerFormat(u16),
}

impl From<StoreError> for OpenError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// A node's folder, and the key that its data is encrypted under.
#[derive(Clone)]
pub struct Disk {
    pub dir: PathBuf,
    pub key: MacKey,
    /// Makes the names in `dir` and in its data folder last.
    pub sync_folders: SyncFolders,
}

impl Disk {
    /// Damaged files are set aside, and the replica starts empty.
    pub fn open(&self) -> Result<(Recovered, Log), OpenError> {
        match self.open_data() {
            Err(OpenError::Store(StoreError::Damaged(why))) => {
                tracing::error!("{why}");
                self.set_aside(AlarmKind::Damaged)?;
                self.open_data()
            }
            opened => opened,
        }
    }

    /// The first files to be set aside are kept, because later ones came from the peers.
    pub fn set_aside(&self, trouble: AlarmKind) -> Result<(), StoreError> {
        let data = self.dir.join(DATA);
        let name = SET_ASIDE
            .iter()
            .find(|(_, kind)| *kind == trouble)
            .map_or(SET_ASIDE[0].0, |(name, _)| name);
        let moved = match self.trouble() {
            Some(_) => fs::remove_dir_all(&data),
            None => fs::rename(&data, self.dir.join(name)),
        };
        moved.and_then(|()| (self.sync_folders)()).map_err(unavailable("set the data aside"))
    }

    /// Call it once a state from the peers is saved.
    pub fn drop_set_aside(&self) {
        for (name, _) in SET_ASIDE {
            fs::remove_dir_all(self.dir.join(name)).ok();
        }
    }

    fn trouble(&self) -> Option<AlarmKind> {
        SET_ASIDE.iter().find(|(name, _)| self.dir.join(name).exists()).map(|(_, trouble)| *trouble)
    }

    fn open_data(&self) -> Result<(Recovered, Log), OpenError> {
        let data = self.dir.join(DATA);
        fs::create_dir_all(&data)
            .and_then(|()| (self.sync_folders)())
            .map_err(unavailable("make the data folder"))?;
        let probe = data.join("room");
        let has_room = fs::write(&probe, vec![0; ROOM_BYTES]);
        fs::remove_file(&probe).ok();
        has_room.map_err(unavailable("write 8 MiB"))?;

        let (state, label) =
            Store::open(Sqlite::open(&data.join("state.db"), &self.key.derive("database"))?)?;
        let (log, appended) = Log::open(&data, self.key.derive("log"), self.sync_folders)?;
        Ok((Recovered { state, label, log: appended, trouble: self.trouble() }, log))
    }
}

fn unavailable(action: &str) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("cannot {action}: {error}"))
}

#[cfg(test)]
mod tests;
