//! What the trusted part asks of the replicas in running the cluster. No client's request turns
//! into one of these, so they carry no credential.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use troika_wire::export::{Cursor, Entry};
use troika_wire::level::Level;
use troika_wire::term::Term;

use crate::audit::AuditRecord;

/// Of the keys and values in one [`Operation::Import`]. A longer value comes in pieces.
pub const IMPORT_BYTES_MAX: usize = 272 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    /// The government alone, which the cache can answer.
    Follow,
    /// The same with the time.
    Consult,
    Amend(Box<ConfigUpdate>),
    Level3Audit {
        before: u64,
    },
    /// Fixes the data as it is now. It gives no cursor while what the slot held is being swept.
    BeginExport(u8),
    Export(Cursor),
    EndExport(Cursor),
    /// Piece `number` of a backup. Each is taken once, in order.
    Import {
        number: u64,
        entries: Vec<Entry>,
    },
    /// The entries before this number, latest first.
    Audit {
        before: u64,
    },
    /// The entry of the latest audited operation that an administrator signed.
    LastSigned,
    /// Brings some of the data of level 3 up to date. During a restore, `imported` must be the number
    /// of its pieces.
    Migrate {
        imported: Option<u64>,
    },
    /// After a restore's last piece: clients are to see that the data has changed since they last
    /// looked, although it is older.
    MarkRestored {
        imported: u64,
        keep_revision: bool,
    },
}

/// The replicas store it, and only the trusted part reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredConfig {
    /// 0 until the first amendment.
    pub revision: u64,
    pub bytes: Bytes,
}

/// It happens whole, and only if its revision is the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigUpdate {
    pub government: StoredConfig,
    pub level: Level,
    pub deed: Option<AuditEvent>,
    pub successor: Option<Term>,
    /// Ends a restore, which must have had so many pieces.
    pub imported: Option<u64>,
}

/// A line of the audit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    pub by: String,
    pub what: String,
    /// Of the signed command.
    pub command: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Government(StoredConfig, Option<UnixMs>),
    Done,
    /// Another amendment or piece came first, or the export has been dropped.
    Outdated,
    Level3Audit(Vec<(u64, UnixMs, AuditEvent)>),
    /// Without a cursor, these are the last.
    Exported(Vec<Entry>, Option<Cursor>),
    /// The number of the piece that is wanted next.
    Imported(u64),
    Audit(Vec<AuditRecord>),
    /// The migration has more to do.
    Unfinished,
}
