//! Reads `state.db`: a Merkle trie over the hashes of the keys, with one row for each node.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use serde::Deserialize;
use troika_disk::{CONVERTED_DATABASE, DATABASE, Disk, sqlite};
use troika_store::StoreError;
use troika_wire::codec::{decode, decode_prefix};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::{Digest, Hasher};

pub const FANOUT: usize = 16;

/// The trie's root, and the encoded checkpoint.
type Head = (Option<(Digest, bool)>, Option<Bytes>);

#[derive(Deserialize)]
pub enum TrieNode {
    /// The key's first byte is its table.
    Leaf(Bytes, Bytes),
    /// Each child's digest, and whether it is a leaf.
    Branch(Box<[Option<(Digest, bool)>; FANOUT]>),
}

impl TrieNode {
    /// Returns the node with its digest, which begins with three bytes of its first key's path.
    pub fn parse(row: &[u8]) -> Option<(Digest, Self)> {
        let node = decode(row).ok()?;
        let (prefix, mut digest) = match &node {
            Self::Leaf(key, value) => {
                let mut path = Hasher::new("key").with(key).finish();
                path.0[0] = (key.first()? << 4) | (path.0[0] & 15);
                (path, Hasher::new("leaf").with(&path.0).with(value).finish())
            }
            Self::Branch(children) => {
                let digests = children.map(|child| child.unwrap_or_default().0.0);
                let first = digests.iter().find(|digest| **digest != [0; 32])?;
                (Digest(*first), Hasher::new("branch").with(digests.as_flattened()).finish())
            }
        };
        digest.0[..3].copy_from_slice(&prefix.0[..3]);
        Some((digest, node))
    }
}

/// Nothing here changes the file, so release 0.1.0 can still open it.
#[derive(Clone)]
pub struct Format1Database {
    disk: Disk,
    connection: Rc<std::cell::RefCell<Option<Connection>>>,
    pub saved: Option<CertifiedCheckpoint>,
}

impl Format1Database {
    /// Returns `None` if there is none. Otherwise `disk` gets another name for its own database.
    pub fn open(disk: &mut Disk) -> Result<Option<Self>, StoreError> {
        if !path(disk, "").exists() {
            return rename_converted(disk).map(|()| None);
        }
        let connection = connect(disk)?;
        if sqlite::pragma(&connection, "user_version").map_err(sqlite::to_store_error)? != 1 {
            return Ok(None);
        }
        disk.database = CONVERTED_DATABASE;
        let head = sqlite::select(&connection, "SELECT bytes FROM head", ())?;
        let read = |head: Bytes| {
            let ((_root, label), _) = decode_prefix::<Head>(&head)?;
            label.map(|label| decode(&label)).transpose()
        };
        let saved = head.map_or(Ok(None), read);
        let saved =
            saved.map_err(|_| StoreError::Damaged("the database's head is malformed".into()))?;
        Ok(Some(Self { disk: disk.clone(), connection: Rc::new(Some(connection).into()), saved }))
    }

    /// The row is not verified. One that cannot be read is missing, and a peer can supply it.
    pub fn row(&self, digest: &Digest) -> Option<Bytes> {
        let mut connection = self.connection.borrow_mut();
        let query = "SELECT row FROM nodes WHERE digest = ?";
        sqlite::select(connection.as_ref()?, query, [digest.0]).unwrap_or_else(|_| {
            // SQLCipher rejects every call after it has met a damaged page.
            *connection = None;
            *connection = connect(&self.disk).ok();
            None
        })
    }

    pub fn delete(self) {
        self.connection.take();
        // The main file goes first, as it would be inconsistent without its log.
        for suffix in ["", "-wal"] {
            std::fs::remove_file(path(&self.disk, suffix)).ok();
        }
    }
}

fn path(disk: &Disk, suffix: &str) -> PathBuf {
    disk.data_dir().join(format!("{DATABASE}{suffix}"))
}

fn rename_converted(disk: &Disk) -> Result<(), StoreError> {
    let converted = disk.data_dir().join(CONVERTED_DATABASE);
    if !converted.exists() {
        return Ok(());
    }
    // This empties its log, so that one rename moves all of it.
    let emptied =
        sqlite::connect(&converted, &disk.key)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    emptied.map_err(sqlite::to_store_error)?;
    std::fs::remove_file(path(disk, "-wal")).ok();
    let renamed = (disk.sync_folders)().and_then(|()| std::fs::rename(converted, path(disk, "")));
    renamed.map_err(|error| StoreError::Unavailable(format!("cannot rename the database: {error}")))
}

fn connect(disk: &Disk) -> Result<Connection, StoreError> {
    let connection = sqlite::connect(&path(disk, ""), &disk.key)?;
    let unchanged = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    let settings = "PRAGMA query_only = ON; PRAGMA cache_size = -16384;";
    unchanged.and_then(|_| connection.execute_batch(settings)).map_err(sqlite::to_store_error)?;
    Ok(connection)
}
