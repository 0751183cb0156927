//! Converts the records of release 0.1.0, from its database or its backups, in any order.
//!
//! Its state was unordered, so it kept B+ trees and lists of names in it. Their leaves become keys,
//! and the rest is dropped.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_execution::{FIRST_EXPORTED_KEYSPACE, Transaction};
use troika_operations::kv::{HistoryPosition, LeaseId, Revision};
use troika_wire::codec::{decode, decode_prefix, encode};
use troika_wire::envelope::Credential;
use troika_wire::export::ExportEntry;

use crate::kv::compaction;
use crate::kv::mvcc::{KeyChange, KeyVersion, MvccMetadata, MvccStore, ReplacedVersion};
use crate::storage::{Key, WriteBatch};
use crate::txn::{KeyAccess, LockRequest};

const KV_PREFIX: u8 = 64;
const APP_VALUE_PREFIX: u8 = 67;

type Records = Vec<(Bytes, Bytes)>;

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields of dropped records are only parsed")]
enum OldKey<'a> {
    SpaceUsage,
    Settings,
    Hosts,
    Certificate(&'a str),
    TokenNames,
    Token(Credential),
    Site(&'a str),
    Locks(&'a str),
    Drafts,
    Rules(u64),
    Entry(u64, &'a str),
    EntryCount(u64),
    Names(u64, u32),
    Uploads,
    Blob(u64),
    Chunk(u64, u32),
    Discarded(u64),
    Retired(u64),
    ClusterConfig,
    AuditLength,
    Audit(u64),
    Import,
    Mounts,
    App(u64),
    AppUsage(u64),
    AppCode(u64, u64, u32),
    RemovedApps,
    AppRateLimit,
    AppSavedReplyBytes,
    TxnSavedReplyBytes,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields of dropped records are only parsed")]
enum OldKvKey {
    Head,
    Change(HistoryPosition),
    Node(OldTree, u64),
    LastNode(OldTree),
    Retention,
    LeaseClock,
    TxnCounters,
    Txn(u64),
    TxnValue(u64, u32),
    TxnRanges(u64),
    TxnOutcomes(u64),
    RangeLocks,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields of dropped records are only parsed")]
enum OldTree {
    Keys,
    Leases,
    LeasedKeys,
    Deadlines,
    App(u64),
    TxnDeadlines,
    TxnKeys(u64),
    KeyLocks,
}

#[derive(Deserialize)]
struct OldVersion {
    position: HistoryPosition,
    created: Revision,
    number: u64,
    lease: LeaseId,
    _depth: u64,
    previous: Option<HistoryPosition>,
    _skip: Option<HistoryPosition>,
}

impl OldVersion {
    fn upgrade(&self) -> KeyVersion {
        let Self { position, created, number, lease, .. } = *self;
        KeyVersion { position, created, number, lease, bytes: 0 }
    }
}

pub fn import_format_1(transaction: &mut Transaction, key: &[u8], value: Bytes) {
    for (key, value) in convert(key, value).into_iter().flatten() {
        transaction.set(&key, Some(value));
    }
}

/// Frees what the old release had freed, so that the log is replayed with at least as much room.
/// Returns whether that is done.
pub fn finish_format_1(transaction: &mut Transaction) -> bool {
    let mut mvcc = MvccStore::open(transaction);
    let is_done = compaction::sweep(&mut mvcc);
    mvcc.commit();
    is_done
}

/// A long value comes in pieces, so each entry waits for the next one, or for `None`.
pub fn restore_entry(batch: &mut WriteBatch, entry: Option<ExportEntry>) {
    let mut waiting: Option<ExportEntry> = batch.peek(Key::ImportedEntry);
    let entry = entry.map(|entry| match waiting.take_if(|_| entry.continues) {
        Some(start) => ExportEntry { value: [start.value, entry.value].concat().into(), ..entry },
        None => entry,
    });
    batch.transaction.set(&Key::ImportedEntry.encode(), entry.map(|entry| encode(&entry).into()));
    let records = waiting.and_then(|whole| convert(&whole.key, whole.value)).into_iter().flatten();
    for (key, value) in records.filter(|(key, _)| key[0] >= FIRST_EXPORTED_KEYSPACE) {
        batch.transaction.set(&key, Some(value));
    }
}

fn convert(key: &[u8], mut value: Bytes) -> Option<Records> {
    let key = match key.split_first()? {
        (&KV_PREFIX, rest) => return convert_kv(decode(rest).ok()?, value),
        (&APP_VALUE_PREFIX, rest) => {
            let (app, key) = rest.split_first_chunk()?;
            Key::AppValue(u64::from_be_bytes(*app), key)
        }
        _ => match decode(key).ok()? {
            OldKey::EntryCount(_) | OldKey::Names(..) => return None,
            OldKey::Entry(folder, name) => {
                let (_position, resource) = decode_prefix::<u32>(&value).ok()?;
                value = value.slice_ref(resource);
                Key::Entry(folder, name)
            }
            OldKey::SpaceUsage => Key::SpaceUsage,
            OldKey::Settings => Key::Settings,
            OldKey::Hosts => Key::Hosts,
            OldKey::Certificate(host) => Key::Certificate(host),
            OldKey::TokenNames => Key::TokenNames,
            OldKey::Token(credential) => Key::Token(credential),
            OldKey::Site(host) => Key::Site(host),
            OldKey::Locks(host) => Key::Locks(host),
            OldKey::Drafts => Key::Drafts,
            OldKey::Rules(root) => Key::Rules(root),
            OldKey::Uploads => Key::Uploads,
            OldKey::Blob(id) => Key::Blob(id),
            OldKey::Chunk(blob, index) => Key::Chunk(blob, index),
            OldKey::Discarded(index) => Key::Discarded(index),
            OldKey::Retired(index) => Key::Retired(index),
            OldKey::ClusterConfig => Key::ClusterConfig,
            OldKey::AuditLength => Key::AuditLength,
            OldKey::Audit(number) => Key::Audit(number),
            OldKey::Import => Key::Import,
            OldKey::Mounts => Key::Mounts,
            OldKey::App(id) => Key::App(id),
            OldKey::AppUsage(app) => Key::AppUsage(app),
            OldKey::AppCode(app, version, index) => Key::AppCode(app, version, index),
            OldKey::RemovedApps => Key::RemovedApps,
            OldKey::AppRateLimit => Key::AppRateLimit,
            OldKey::AppSavedReplyBytes => Key::AppSavedReplyBytes,
            OldKey::TxnSavedReplyBytes => Key::TxnSavedReplyBytes,
        },
    };
    Some(vec![(key.encode(), value)])
}

fn convert_kv(key: OldKvKey, value: Bytes) -> Option<Records> {
    let key = match key {
        OldKvKey::LastNode(_) => return None,
        OldKvKey::Node(tree, _) => return convert_node(&tree, &value),
        OldKvKey::Change(position) => return convert_change(position, &value),
        OldKvKey::Head => {
            // The sweep begins again, and removes what `convert_change` adds for freed versions.
            let (revision, compacted, oldest_revision, _swept, bytes): (
                _,
                _,
                _,
                HistoryPosition,
                _,
            ) = decode(&value).ok()?;
            let head =
                MvccMetadata { revision, compacted, oldest_revision, bytes, ..MvccMetadata::FIRST };
            return Some(vec![record(Key::KvHead, &head)]);
        }
        OldKvKey::Retention => Key::Retention,
        OldKvKey::LeaseClock => Key::LeaseClock,
        OldKvKey::TxnCounters => Key::TxnCounters,
        OldKvKey::Txn(number) => Key::Txn(number),
        OldKvKey::TxnValue(number, index) => Key::TxnValue(number, index),
        OldKvKey::TxnRanges(number) => Key::TxnRanges(number),
        OldKvKey::TxnOutcomes(page) => Key::TxnOutcomes(page),
        OldKvKey::RangeLocks => Key::RangeLocks,
    };
    Some(vec![(key.encode(), value)])
}

fn convert_change(position: HistoryPosition, stored: &[u8]) -> Option<Records> {
    let (old, key, value): (OldVersion, Bytes, Bytes) = decode(stored).ok()?;
    // Before a key's first version comes a deletion, if anything.
    let previous = old.previous.filter(|_| old.number != 1);
    let replaced = previous.map(|previous| record(Key::Replaced(&key, position), &previous));
    let previous = previous.map(|position| ReplacedVersion { position, bytes: 0 });
    let change = KeyChange { version: old.upgrade(), previous, key, value };
    Some(replaced.into_iter().chain([record(Key::Change(position), &change.stored())]).collect())
}

fn convert_node(tree: &OldTree, node: &[u8]) -> Option<Records> {
    fn leaf<V: DeserializeOwned>(
        node: &[u8],
        convert: impl Fn(&[u8], V) -> Option<(Bytes, Bytes)>,
    ) -> Option<Records> {
        let entries: Vec<(&[u8], V)> = decode(node.strip_prefix(&[0])?).ok()?;
        Some(entries.into_iter().filter_map(|(key, value)| convert(key, value)).collect())
    }
    let number = |key: &[u8]| key.first_chunk().copied().map(u64::from_be_bytes);
    let lease = |key: &[u8]| number(key).map(u64::cast_signed);
    match *tree {
        OldTree::App(_) => None,
        OldTree::Keys => leaf(node, |key, old: OldVersion| {
            (old.number > 0).then(|| record(Key::Latest(key), &old.upgrade()))
        }),
        OldTree::Leases => {
            leaf(node, |id, it: (u64, u64)| Some(record(Key::Lease(lease(id)?), &it)))
        }
        OldTree::LeasedKeys => {
            leaf(node, |key, (): ()| Some(record(Key::Leased(lease(key)?, &key[8..]), &())))
        }
        OldTree::Deadlines => {
            leaf(node, |key, id: LeaseId| Some(record(Key::LeaseDeadline(number(key)?, id), &id)))
        }
        OldTree::TxnDeadlines => {
            leaf(node, |key, txn: u64| Some(record(Key::TxnDeadline(number(key)?, txn), &txn)))
        }
        OldTree::TxnKeys(txn) => {
            leaf(node, |key, it: KeyAccess| Some(record(Key::TxnAccess(txn, key), &it)))
        }
        OldTree::KeyLocks => {
            leaf(node, |key, it: Vec<LockRequest>| Some(record(Key::PointLocks(key), &it)))
        }
    }
}

fn record(key: Key, value: &impl Serialize) -> (Bytes, Bytes) {
    (key.encode(), encode(value).into())
}
