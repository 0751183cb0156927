//! Signed administrator commands for the key-value service.

use serde::{Deserialize, Serialize};
use troika_operations::kv::{KvSummary, Revision};

use crate::Blob;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum KeyCommand {
    /// Up to 50 keys that begin with `prefix` and lie above `after`, with the start of each value.
    List {
        prefix: Blob,
        after: Blob,
    },
    Get {
        key: Blob,
    },
    /// Succeeds only if the key was last written at `modified`, or is missing and that is 0. The
    /// key keeps its lease.
    Put {
        key: Blob,
        value: Blob,
        modified: Revision,
    },
    /// Succeeds only if the key was last written at `modified`.
    Delete {
        key: Blob,
        modified: Revision,
    },
    /// Sets how long history is kept. 0 keeps it until a client compacts.
    KeepHistory {
        seconds: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeyListing {
    pub store: KvSummary,
    pub entries: Vec<KeyEntry>,
    /// The number of matching keys, including those not listed.
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeyEntry {
    pub key: Blob,
    pub value: Blob,
    /// The size of the whole value.
    pub bytes: u64,
    pub modified: Revision,
    pub version: u64,
    /// In hex, as etcdctl shows it.
    pub lease: Option<String>,
}

impl KeyCommand {
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Get { .. })
    }
}
