//! Receipts: a replica's statements about the batches that it executed. Troxy votes on them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::bundle::BundleId;
use crate::envelope::KeyRange;
use crate::epoch::Position;
use crate::limits::WRITTEN_BYTES_MAX;
use crate::{Digest, Epoch, OrderNumber};

/// It names no view and no node, so all correct replicas produce the same receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub epoch: Epoch,
    pub order: OrderNumber,
    /// The digest of each executed bundle's replies.
    pub replies: Vec<(BundleId, Digest)>,
    pub written: WrittenKeys,
    /// The digest of the previous receipt, and so a running hash of all earlier ones.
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
pub enum WrittenKeys {
    /// Sorted.
    Keys(Vec<Bytes>),
    /// Too many to list: any key may have changed.
    Any,
    /// The keys written by a batch that also raised the service's revision to this number.
    Revised(Vec<Bytes>, u64),
}

impl WrittenKeys {
    pub fn new(sorted_keys: Vec<Bytes>, revision: Option<u64>) -> Self {
        let written = match revision {
            Some(revision) => Self::Revised(sorted_keys, revision),
            None => Self::Keys(sorted_keys),
        };
        if written.is_within_limit() { written } else { Self::Any }
    }

    /// `None` if any key may have changed.
    pub fn keys(&self) -> Option<&[Bytes]> {
        match self {
            Self::Keys(keys) | Self::Revised(keys, _) => Some(keys),
            Self::Any => None,
        }
    }

    pub fn is_disjoint_from(&self, range: &KeyRange) -> bool {
        self.keys().is_some_and(|sorted| {
            let first = sorted.partition_point(|key| key < range.start());
            sorted.get(first).is_none_or(|key| !range.contains(key))
        })
    }

    /// Each key counts with its memory overhead, because Troxy keeps receipts in memory.
    pub fn is_within_limit(&self) -> bool {
        let Some(keys) = self.keys() else { return true };
        keys.iter().map(|key| 64 + key.len()).sum::<usize>() <= WRITTEN_BYTES_MAX
    }
}
