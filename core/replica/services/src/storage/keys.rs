//! Every keyspace of the replicated state.

use bytes::Bytes;
use troika_execution::{FIRST_EXPORTED_KEYSPACE, FIRST_SERVICE_KEYSPACE};
use troika_operations::blobs::BlobId;
use troika_operations::kv::{HistoryPosition, KeySelector, LeaseId};
use troika_operations::site::FolderId;
use troika_wire::envelope::{Credential, KeyRange};

const POSITION_BYTES: usize = 12;

#[derive(Clone, Copy)]
pub enum Key<'a> {
    ClusterConfig,
    /// The number of a restore's next chunk, or `None` once the restore has ended.
    Import,
    /// The entry of an old backup that may still be continued.
    ImportedEntry,
    Disks,
    TxnCounters,
    /// This and the next three are keyed by the transaction's number.
    Txn(u64),
    TxnAccess(u64, &'a [u8]),
    TxnValue(u64, u32),
    TxnRanges(u64),
    /// By the time of the next expiry check, and the number.
    TxnDeadline(u64, u64),
    TxnOutcomes(u64),
    PointLocks(&'a [u8]),
    RangeLocks,

    /// Nothing is stored under this and the next two. Replies depend on them, and writes mark them.
    KvCompaction,
    AppKeyExists(u64, &'a [u8]),
    TxnEnd(u64),
    /// Marked in place of keys that are not tracked, because a request counts as a write only if
    /// it marks some key. Nothing is stored under it, and no reply depends on it.
    Untracked,

    /// A backup has this and the rest.
    SpaceUsage,
    Settings,
    Clock,
    Hosts,
    Certificate(&'a str),
    TokenNames,
    Token(Credential),
    /// The CAs that are trusted for a common name.
    Issuers(&'a str),
    AuditLength,
    Audit(u64),
    /// The number of the last signed command's audit entry.
    LastSigned,
    Migration,

    Site(&'a str),
    /// The history of a site. `Versions` is that of an app.
    Releases(&'a str),
    Locks(&'a str),
    Drafts,
    Rules(FolderId),
    /// The sites whose live rules demand a client certificate.
    CertificateSites,
    /// Keyed by the root of a release or a draft.
    TreeSummary(FolderId),
    Entry(FolderId, &'a str),
    Discarded(u64),
    Copies,
    /// A path that was written below the original of this unfinished copy.
    ChangedOriginal(FolderId, &'a str),

    /// The blobs of pages that are being uploaded.
    Uploads,
    StagedRequests,
    Blob(BlobId),
    Chunk(BlobId, u32),
    Retired(u64),

    Mounts,
    App(u64),
    Versions(u64),
    AppUsage(u64),
    /// A chunk of code, by app, version and index.
    AppCode(u64, u64, u32),
    AppValue(u64, &'a [u8]),
    /// Apps that release 0.1.0 had removed, but whose keys it had not deleted yet.
    RemovedApps,
    AppRateLimit,
    AppSavedReplyBytes,
    TxnSavedReplyBytes,

    KvHead,
    /// The latest version of each key that exists.
    Latest(&'a [u8]),
    Change(HistoryPosition),
    /// The position of the version that a change of this key has replaced.
    Replaced(&'a [u8], HistoryPosition),
    Deletions,
    Retention,
    Lease(LeaseId),
    Leased(LeaseId, &'a [u8]),
    LeaseDeadline(u64, LeaseId),
    LeaseClock,
    /// The value of that clock up to which leases are spared after an outage.
    LeaseGrace,
    KvImport,
}

/// A range of encoded keys in one keyspace.
pub struct KeySpan {
    pub start: Bytes,
    /// `None` for the keyspace's end.
    pub end: Option<Bytes>,
}

impl Key<'_> {
    /// The keyspace, and then the fields so that they sort in order. The numbers are stored, and
    /// must not change.
    pub fn encode(self) -> Bytes {
        let own = |number: u8, parts: &[&[u8]]| join(FIRST_SERVICE_KEYSPACE + number, parts);
        let data = |number: u8, parts: &[&[u8]]| join(FIRST_EXPORTED_KEYSPACE + number, parts);
        match self {
            Self::ClusterConfig => own(0, &[]),
            Self::Import => own(1, &[]),
            Self::ImportedEntry => own(2, &[]),
            Self::Disks => own(3, &[]),
            Self::TxnCounters => own(4, &[]),
            Self::Txn(number) => own(5, &[&number.to_be_bytes()]),
            Self::TxnAccess(number, key) => own(6, &[&number.to_be_bytes(), key]),
            Self::TxnValue(number, index) => own(7, &[&number.to_be_bytes(), &index.to_be_bytes()]),
            Self::TxnRanges(number) => own(8, &[&number.to_be_bytes()]),
            Self::TxnDeadline(time, number) => {
                own(9, &[&time.to_be_bytes(), &number.to_be_bytes()])
            }
            Self::TxnOutcomes(page) => own(10, &[&page.to_be_bytes()]),
            Self::PointLocks(key) => own(11, &[key]),
            Self::RangeLocks => own(12, &[]),
            Self::KvCompaction => own(13, &[]),
            Self::AppKeyExists(app, key) => own(14, &[&app.to_be_bytes(), key]),
            Self::TxnEnd(number) => own(15, &[&number.to_be_bytes()]),
            Self::Untracked => own(16, &[]),
            Self::SpaceUsage => data(0, &[]),
            Self::Settings => data(1, &[]),
            Self::Clock => data(2, &[]),
            Self::Hosts => data(3, &[]),
            Self::Certificate(host) => data(4, &[host.as_bytes()]),
            Self::TokenNames => data(5, &[]),
            Self::Token(credential) => data(6, &[&credential.0]),
            Self::AuditLength => data(7, &[]),
            Self::Audit(number) => data(8, &[&number.to_be_bytes()]),
            Self::LastSigned => data(9, &[]),
            Self::Migration => data(10, &[]),
            Self::Site(host) => data(11, &[host.as_bytes()]),
            Self::Releases(host) => data(12, &[host.as_bytes()]),
            Self::Locks(host) => data(13, &[host.as_bytes()]),
            Self::Drafts => data(14, &[]),
            Self::Rules(root) => data(15, &[&root.to_be_bytes()]),
            Self::TreeSummary(root) => data(16, &[&root.to_be_bytes()]),
            Self::Entry(folder, name) => data(17, &[&folder.to_be_bytes(), name.as_bytes()]),
            Self::Discarded(index) => data(18, &[&index.to_be_bytes()]),
            Self::Uploads => data(19, &[]),
            Self::StagedRequests => data(20, &[]),
            Self::Blob(id) => data(21, &[&id.to_be_bytes()]),
            Self::Chunk(blob, index) => data(22, &[&blob.to_be_bytes(), &index.to_be_bytes()]),
            Self::Retired(index) => data(23, &[&index.to_be_bytes()]),
            Self::Mounts => data(24, &[]),
            Self::App(id) => data(25, &[&id.to_be_bytes()]),
            Self::Versions(app) => data(26, &[&app.to_be_bytes()]),
            Self::AppUsage(app) => data(27, &[&app.to_be_bytes()]),
            Self::AppCode(app, version, index) => {
                data(28, &[&app.to_be_bytes(), &version.to_be_bytes(), &index.to_be_bytes()])
            }
            Self::AppValue(app, key) => data(29, &[&app.to_be_bytes(), key]),
            Self::RemovedApps => data(30, &[]),
            Self::AppRateLimit => data(31, &[]),
            Self::AppSavedReplyBytes => data(32, &[]),
            Self::TxnSavedReplyBytes => data(33, &[]),
            Self::KvHead => data(34, &[]),
            Self::Latest(key) => data(35, &[key]),
            Self::Change(position) => data(36, &[&position_bytes(position)]),
            Self::Replaced(key, position) => data(37, &[&escape(key), &position_bytes(position)]),
            Self::Deletions => data(38, &[]),
            Self::Retention => data(39, &[]),
            Self::Lease(id) => data(40, &[&id.to_be_bytes()]),
            Self::Leased(id, key) => data(41, &[&id.to_be_bytes(), key]),
            Self::LeaseDeadline(time, id) => data(42, &[&time.to_be_bytes(), &id.to_be_bytes()]),
            Self::LeaseClock => data(43, &[]),
            Self::Copies => data(44, &[]),
            Self::ChangedOriginal(copy, path) => data(45, &[&copy.to_be_bytes(), path.as_bytes()]),
            Self::Issuers(subject) => data(46, &[subject.as_bytes()]),
            Self::KvImport => data(47, &[]),
            Self::LeaseGrace => data(48, &[]),
            Self::CertificateSites => data(49, &[]),
        }
    }

    /// Whether writing the key names it in the receipt, which invalidates the cached replies that
    /// read it. A service that lets replies depend on any other key calls `mark_written` itself.
    pub fn is_tracked(self) -> bool {
        use Key::*;
        !matches!(
            self,
            TxnCounters
                | Txn(_)
                | TxnAccess(..)
                | TxnValue(..)
                | TxnRanges(_)
                | TxnDeadline(..)
                | TxnOutcomes(_)
                | PointLocks(_)
                | RangeLocks
                | KvHead
                | Latest(_)
                | Change(_)
                | Replaced(..)
                | Retention
                | Lease(_)
                | Leased(..)
                | LeaseDeadline(..)
                | LeaseClock
                | LeaseGrace
        )
    }

    /// This key and all later ones in its keyspace.
    pub fn onwards(self) -> KeySpan {
        KeySpan { start: self.encode(), end: None }
    }

    pub fn as_keyspace(self) -> KeySpan {
        KeySpan { start: self.encode().slice(..1), end: None }
    }

    pub fn until(self, end: Key) -> KeySpan {
        KeySpan { start: self.encode(), end: Some(end.encode()) }
    }

    /// The keys that begin with this one.
    pub fn as_prefix(self) -> KeySpan {
        let start = self.encode();
        let end = KeySelector::with_prefix(start.clone()).end().filter(|end| end.len() > 1);
        KeySpan { start, end }
    }
}

impl KeySpan {
    /// The stored keys for a range of etcd's keys. `stored` must keep their order.
    pub fn of(keys: &KeySelector, stored: impl for<'k> Fn(&'k [u8]) -> Key<'k>) -> Self {
        let end = keys.end().map(|end| stored(&end).encode());
        Self {
            start: stored(keys.start()).encode(),
            end: end.or_else(|| stored(&[]).as_prefix().end),
        }
    }

    #[must_use]
    pub fn after(self, key: Key) -> Self {
        Self { start: troika_operations::kv::key_after(&key.encode()), ..self }
    }

    pub fn to_dependency(&self) -> KeyRange {
        let end = self.end.clone().unwrap_or_else(|| vec![self.start[0] + 1].into());
        KeyRange::Span { start: self.start.clone(), end }
    }
}

fn join(keyspace: u8, parts: &[&[u8]]) -> Bytes {
    let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(keyspace);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key.into()
}

fn position_bytes(HistoryPosition { revision, sub }: HistoryPosition) -> [u8; POSITION_BYTES] {
    let [_, _, _, _, bytes @ ..] = (u128::from(revision) << 32 | u128::from(sub)).to_be_bytes();
    bytes
}

/// The position that a stored key ends with.
pub fn position_in(stored: &[u8]) -> HistoryPosition {
    let bytes = stored.last_chunk::<POSITION_BYTES>().into_iter().flatten();
    let number = bytes.fold(0, |number, byte| number << 8 | u128::from(*byte));
    HistoryPosition { revision: (number >> 32) as u64, sub: number as u32 }
}

/// Follows each zero with a one, and ends with two zeros. So a key sorts before its extensions,
/// whatever follows it.
fn escape(key: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::from_iter(key.split(|byte| *byte == 0)).join(&[0, 1][..]);
    escaped.extend([0, 0]);
    escaped
}

/// The fields of a stored [`Key::Replaced`].
pub fn split_replaced(stored: &[u8]) -> (Bytes, HistoryPosition) {
    let escaped = &stored[..stored.len().saturating_sub(POSITION_BYTES + 2)];
    let kept = (0..escaped.len()).filter(|at| *at == 0 || escaped[at - 1] != 0);
    (kept.map(|at| escaped[at]).collect(), position_in(stored))
}
