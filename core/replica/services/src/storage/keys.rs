//! Every keyspace of the replicated state.

use bytes::Bytes;
use serde::Serialize;
use troika_execution::ScratchTable;
use troika_operations::blobs::BlobId;
use troika_operations::kv::{HistoryPosition, Revision};
use troika_operations::site::FolderId;
use troika_wire::codec::encode;
use troika_wire::envelope::Credential;

/// A variant's position is the first byte of its stored keys, so the order must not change.
#[derive(Clone, Copy, Serialize)]
pub enum Key<'a> {
    SpaceUsage,
    Settings,
    Hosts,
    Certificate(&'a str),
    TokenNames,
    Token(Credential),
    Site(&'a str),
    Locks(&'a str),
    Drafts,
    Rules(FolderId),
    Entry(FolderId, &'a str),
    EntryCount(FolderId),
    Names(FolderId, u32),
    /// The blobs of pages that are being uploaded.
    Uploads,
    Blob(BlobId),
    Chunk(BlobId, u32),
    Discarded(u64),
    Retired(u64),
    ClusterConfig,
    AuditLength,
    Audit(u64),
    /// The number of a restore's next chunk, or `None` once the restore has ended.
    Import,
    Mounts,
    App(u64),
    AppUsage(u64),
    /// A chunk of code, by app, version and index.
    AppCode(u64, u64, u32),
    RemovedApps,
    AppRateLimit,
    AppSavedReplyBytes,
    TxnSavedReplyBytes,
    /// The history of a site. `Versions` is that of an app.
    Releases(&'a str),
    Versions(u64),
    /// Keyed by the root of a release or a draft.
    TreeSummary(FolderId),
    /// The number of the last signed command's audit entry.
    LastSigned,
    Migration,
    Clock,
    StagedRequests,
    /// This and the rest are numbered from 64 by [`Key::encode`]. New variants go above.
    Kv(KvKey),
    AppValue(u64, &'a [u8]),
    /// Nothing is stored under this and the rest. Replies depend on them, and writes mark them.
    KvEntry(&'a [u8]),
    KvCompaction,
    AppKeyExists(u64, &'a [u8]),
    TxnEnd(u64),
    ScratchTables,
}

impl Key<'_> {
    pub fn encode(self) -> Bytes {
        let of_app = |prefix, app: u64, key| [&[prefix][..], &app.to_be_bytes(), key].concat();
        Bytes::from(match self {
            Self::Kv(key) => encode(&(64u8, key)),
            Self::KvEntry(key) => [&[65], key].concat(),
            Self::KvCompaction => vec![66],
            Self::AppValue(app, key) => of_app(67, app, key),
            Self::AppKeyExists(app, key) => of_app(68, app, key),
            Self::TxnEnd(number) => encode(&(69u8, number)),
            Self::ScratchTables => vec![69],
            _ => encode(&self),
        })
    }

    /// `None` for the main table.
    pub fn scratch_table(self) -> Option<ScratchTable> {
        let Self::Kv(key) = self else { return None };
        match key {
            KvKey::Node(tree, _) | KvKey::LastNode(tree) => {
                matches!(tree, TreeId::TxnDeadlines | TreeId::TxnKeys(_) | TreeId::KeyLocks)
                    .then_some(ScratchTable::ShortLived)
            }
            KvKey::Head | KvKey::Change(_) | KvKey::Gap(_) => None,
            KvKey::Retention | KvKey::LeaseClock => None,
            KvKey::Txn(_) | KvKey::TxnValue(..) | KvKey::TxnRanges(_) => {
                Some(ScratchTable::ShortLived)
            }
            KvKey::TxnCounters | KvKey::RangeLocks => Some(ScratchTable::ShortLived),
            KvKey::TxnOutcomes(_) => Some(ScratchTable::LongLived),
        }
    }
}

impl From<KvKey> for Key<'_> {
    fn from(key: KvKey) -> Self {
        Self::Kv(key)
    }
}

/// The keys of the key-value and transaction services. New variants go at the end.
#[derive(Clone, Copy, Serialize)]
pub enum KvKey {
    Head,
    Change(HistoryPosition),
    Node(TreeId, u64),
    LastNode(TreeId),
    Retention,
    LeaseClock,
    TxnCounters,
    /// This and the next two variants are keyed by the transaction's number.
    Txn(u64),
    TxnValue(u64, u32),
    TxnRanges(u64),
    TxnOutcomes(u64),
    RangeLocks,
    /// The next revision, if a restore skipped ahead from this one.
    Gap(Revision),
}

#[derive(Clone, Copy, Serialize)]
pub enum TreeId {
    Keys,
    Leases,
    LeasedKeys,
    Deadlines,
    /// The index of an app's keys.
    App(u64),
    TxnDeadlines,
    TxnKeys(u64),
    KeyLocks,
}
