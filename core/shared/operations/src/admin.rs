//! The operations by which the trusted part administers the cluster. No [`crate::ClientOperation`]
//! contains one, so they carry no credential.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;
use troika_wire::export::{ExportCursor, ExportEntry};
use troika_wire::level::Level;
use troika_wire::term::Term;
use troika_wire::{Digest, NodeId};

use crate::audit::AuditRecord;

/// The limit on the keys and values in one [`AdminOperation::Import`]. A longer value is split.
pub const IMPORT_BYTES_MAX: usize = 272 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminOperation {
    /// Reads the cluster configuration. The cache can answer this.
    GetConfig,
    /// Reads the cluster configuration and the agreed time.
    GetConfigAndTime,
    UpdateConfig(Box<ConfigUpdate>),
    /// Lists the audit entries before this number, latest first.
    Audit {
        before: u64,
    },
    /// Snapshots the data in this slot. That ends the slot's earlier export.
    BeginExport(u8),
    Export(ExportCursor),
    EndExport(ExportCursor),
    /// Chunk `number` of a backup. Each is applied once, in order.
    Import {
        number: u64,
        entries: Vec<ExportEntry>,
    },
    /// The entry of the latest audited operation that an administrator signed.
    LastSigned,
    /// Migrates part of the data from level 3. During a restore, `imported` must be the number of
    /// imported chunks.
    Migrate {
        imported: Option<u64>,
    },
    /// Sent after a restore's last chunk, so that clients see the data as changed although it is
    /// older than what they last read.
    MarkRestored {
        imported: u64,
        keep_revision: bool,
    },
    /// Stores a node's capacity, from which the quota follows, and returns the usage.
    ReportDisk(DiskReport),
    /// Reads the stored size and the quota. The cache never answers this.
    GetUsage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskReport {
    pub node: NodeId,
    /// Reports of earlier terms are dropped, since their nodes may have left.
    pub term: u64,
    /// How many faulty nodes the term tolerates.
    pub faults: u8,
    /// The size that the node's data folder could grow to.
    pub capacity_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageUsage {
    pub stored_bytes: u64,
    /// Absent until enough nodes have reported their disks.
    pub quota_bytes: Option<u64>,
    /// etcd's keys and leases. The keys of a large deletion count until it has been carried out.
    pub keys: u64,
    pub leases: u64,
    pub is_importing: bool,
}

/// The cluster configuration. The replicas store it, and only the trusted part reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredConfig {
    /// 0 until the first update.
    pub revision: u64,
    pub bytes: Bytes,
}

/// Applied atomically, and only if its revision is the next one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigUpdate {
    pub config: StoredConfig,
    pub level: Level,
    pub audit_event: Option<AuditEvent>,
    pub successor: Option<Term>,
    /// Ends a restore, which must have imported this many chunks.
    pub imported: Option<u64>,
}

/// A line of the audit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    pub by: String,
    pub what: String,
    /// The digest of the signed command.
    pub command: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminResponse {
    Config(StoredConfig, Option<UnixMs>),
    Done,
    /// Another update or chunk came first, or the export has been dropped.
    Outdated,
    Audit(Vec<AuditRecord>),
    /// Without a cursor, these are the last entries.
    Exported(Vec<ExportEntry>, Option<ExportCursor>),
    /// The number of the next expected chunk.
    Imported(u64),
    /// The migration has more to do.
    Unfinished,
    Usage(StorageUsage),
}
