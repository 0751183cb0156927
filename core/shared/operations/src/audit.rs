//! Commands that change the sites, and the audit log's entries.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use crate::admin::{AuditEvent, StoredConfig};

/// An operation and its entry in the audit log. Both happen in one step, or neither does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audited {
    /// Without one, the entry names the request's token.
    pub signer: Option<Signer>,
    pub what: String,
    /// An encoded [`crate::site::Operation`].
    pub operation: Bytes,
}

/// The administrator whose signature the trusted part has checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub name: String,
    pub command: Digest,
    /// With the command's serial used up. Nothing happens unless its revision is the next, so the
    /// signer is still an administrator when the operation runs.
    pub government: StoredConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub number: u64,
    pub time: UnixMs,
    pub deed: AuditEvent,
    /// Only an [`Audited`] operation has one.
    pub outcome: Option<CommandOutcome>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandOutcome {
    Done,
    /// With the encoded answer, unless that was long.
    Refused(Option<Bytes>),
}
