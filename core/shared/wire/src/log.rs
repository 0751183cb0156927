//! What a replica keeps on disk: a saved state at a landmark, and a log of what came after.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Epoch;
use crate::bundle::{Batch, Genuine};
use crate::epoch::{EpochCertificate, Position};
use crate::ordering::Checkpoint;

/// A state that others can be convinced of: an epoch's base, or a stable checkpoint in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertifiedCheckpoint {
    pub certificate: EpochCertificate,
    pub stable: Option<(Checkpoint, Bytes)>,
}

impl CertifiedCheckpoint {
    pub fn base_of(certificate: EpochCertificate) -> Self {
        Self { certificate, stable: None }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.stable
            .as_ref()
            .map_or(self.certificate.members().base(), |(checkpoint, _)| *checkpoint)
    }

    pub fn position(&self) -> Position {
        Position { epoch: self.certificate.epoch(), order: self.checkpoint().order }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executed {
    pub position: Position,
    pub batch: Batch,
    /// That it was committed.
    pub proof: Bytes,
    /// The trusted part's verdict on each bundle.
    pub genuine: Vec<Genuine>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Batch(Executed),
    Epoch(Box<EpochCertificate>),
}

impl Record {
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
    /// The replica will vote in no epoch below it, and sign no start at or below it.
    pub floor: Epoch,
    pub records: Vec<Record>,
}

impl Append {
    /// Puts a log's appends together, with each position once and in order.
    pub fn merge(appends: impl IntoIterator<Item = Self>) -> Self {
        let (mut floor, mut records) = (0, Vec::new());
        for append in appends {
            floor = append.floor.max(floor);
            records.extend(append.records);
        }
        if !records.is_sorted_by_key(Record::position) {
            records.sort_by_key(Record::position);
        }
        records.dedup_by_key(|record| record.position());
        Self { floor, records }
    }
}
