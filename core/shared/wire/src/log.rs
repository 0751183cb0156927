//! What a replica keeps on disk: the state at a certified checkpoint, and a log of what followed.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Epoch;
use crate::bundle::{Batch, BundleVerdict};
use crate::epoch::{EpochCertificate, Position};
use crate::ordering::Checkpoint;

/// A state that others can verify: an epoch's base, or a stable checkpoint in that epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertifiedCheckpoint {
    pub certificate: EpochCertificate,
    pub stable: Option<(Checkpoint, Bytes)>,
}

impl CertifiedCheckpoint {
    pub fn from_epoch_base(certificate: EpochCertificate) -> Self {
        Self { certificate, stable: None }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.stable.as_ref().map_or(self.certificate.members().base(), |(stable, _)| *stable)
    }

    pub fn position(&self) -> Position {
        Position { epoch: self.certificate.epoch(), order: self.checkpoint().order }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecutedBatch {
    pub position: Position,
    pub batch: Batch,
    /// The proof that the batch was committed.
    pub proof: Bytes,
    /// The trusted part's verdict on each bundle.
    pub verdicts: Vec<BundleVerdict>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LogRecord {
    Batch(ExecutedBatch),
    Epoch(Box<EpochCertificate>),
}

impl LogRecord {
    pub fn position(&self) -> Position {
        match self {
            Self::Batch(executed) => executed.position,
            Self::Epoch(certificate) => {
                Position { epoch: certificate.epoch(), order: certificate.members().base().order }
            }
        }
    }

    pub fn size_bytes(&self) -> usize {
        256 + if let Self::Batch(executed) = self { executed.batch.size_bytes() } else { 0 }
    }
}

/// What one fsync makes durable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Append {
    /// The replica will not vote in a lower epoch, nor sign the start of this or a lower one.
    pub epoch_min: Epoch,
    pub records: Vec<LogRecord>,
}

impl Append {
    /// Merges a log's appends, with each position once and in order.
    pub fn merge(appends: impl IntoIterator<Item = Self>) -> Self {
        let (mut epoch_min, mut records) = (0, Vec::new());
        for append in appends {
            epoch_min = append.epoch_min.max(epoch_min);
            records.extend(append.records);
        }
        if !records.is_sorted_by_key(LogRecord::position) {
            records.sort_by_key(LogRecord::position);
        }
        records.dedup_by_key(|record| record.position());
        Self { epoch_min, records }
    }
}
