//! What an administrator can do to the key-value service by a signed command.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_operations::kv::{Revision, Summary};

use crate::Blob;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// Only if the key was last written at `modified`, or for 0 does not exist. It keeps its lease.
    Put {
        key: Blob,
        value: Blob,
        modified: Revision,
    },
    /// Only if the key was last written at `modified`.
    Delete {
        key: Blob,
        modified: Revision,
    },
    /// 0 keeps it until a client compacts.
    KeepHistory {
        seconds: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyListing {
    pub store: Summary,
    pub entries: Vec<KeyEntry>,
    /// With those beyond the list's end.
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyEntry {
    pub key: Blob,
    pub value: Blob,
    /// Of the whole value.
    pub bytes: u64,
    pub modified: Revision,
    pub version: u64,
    /// In hex, as etcdctl shows it.
    pub lease: Option<String>,
}

impl KeyCommand {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Get { .. })
    }
}
