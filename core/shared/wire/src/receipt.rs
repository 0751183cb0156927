//! What a replica says about a batch that it executed. Troxy votes on these.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::bundle::BundleId;
use crate::envelope::KeyRange;
use crate::epoch::Position;
use crate::limits::WRITTEN_BYTES_MAX;
use crate::{Digest, Epoch, OrderNumber};

/// Names no view and no node, so all correct replicas make the same one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub epoch: Epoch,
    pub order: OrderNumber,
    /// The digest of each executed bundle's replies.
    pub replies: Vec<(BundleId, Digest)>,
    pub written: Written,
    /// The digest of the receipt before it, and so a running hash of all earlier ones.
    pub previous: Digest,
}

impl Receipt {
    pub fn position(&self) -> Position {
        Position { epoch: self.epoch, order: self.order }
    }

    pub fn digest(&self) -> Digest {
        Digest::of("receipt", self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Written {
    /// Sorted.
    Keys(Vec<Bytes>),
    /// Too many to list: any key may have changed.
    Any,
    /// The keys of a batch that also brought the service's revision to this.
    Revised(Vec<Bytes>, u64),
}

impl Written {
    pub fn of(sorted_keys: Vec<Bytes>, revision: Option<u64>) -> Self {
        let written = match revision {
            Some(revision) => Self::Revised(sorted_keys, revision),
            None => Self::Keys(sorted_keys),
        };
        if written.is_within_limit() { written } else { Self::Any }
    }

    /// Nothing if any key may have changed.
    pub fn keys(&self) -> Option<&[Bytes]> {
        match self {
            Self::Keys(keys) | Self::Revised(keys, _) => Some(keys),
            Self::Any => None,
        }
    }

    pub fn spares(&self, range: &KeyRange) -> bool {
        self.keys().is_some_and(|sorted| {
            let first = sorted.partition_point(|key| key < range.start());
            sorted.get(first).is_none_or(|key| !range.contains(key))
        })
    }

    /// Each key counts with the memory that it takes to hold, because Troxies keep receipts.
    pub fn is_within_limit(&self) -> bool {
        let Some(keys) = self.keys() else { return true };
        keys.iter().map(|key| 64 + key.len()).sum::<usize>() <= WRITTEN_BYTES_MAX
    }
}
