//! Commands that change the sites, and the audit log's entries.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use crate::admin::{AuditEvent, StoredConfig};

/// An operation and its audit log entry, which are applied atomically.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audited {
    /// Without a signer, the entry names the request's token.
    pub signer: Option<Signer>,
    pub what: String,
    /// An encoded [`crate::ClientOperation`].
    pub operation: Bytes,
}

/// The administrator whose signature the trusted part has checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub name: String,
    pub command: Digest,
    /// The configuration with the command's serial consumed. The operation runs only if this
    /// revision is the next one, so the signer is still an administrator at that point.
    pub config: StoredConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub number: u64,
    pub time: UnixMs,
    pub event: AuditEvent,
    /// Set only for an [`Audited`] operation.
    pub outcome: Option<CommandOutcome>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandOutcome {
    Done,
    /// Includes the encoded response, unless that was long.
    Refused(Option<Bytes>),
}
