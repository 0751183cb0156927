//! A simulated disk, with power failures and copies.

use std::rc::Rc;

use rand::RngExt;
use troika_attest::ClusterConfig;
use troika_disk::segment::{self, SegmentCipher};
use troika_execution::LogJob;
use troika_store::{MemoryDatabase, RecoveredState, Store, StoreError, Thresholds};
use troika_wire::MacKey;
use troika_wire::codec::decode;
use troika_wire::log::Append;

use crate::Rng;

#[derive(Clone, Default)]
pub struct SimulatedDisk {
    database: MemoryDatabase,
    log: Vec<Append>,
    /// The append that has been submitted but not yet synced.
    pub unsynced: Option<Append>,
    is_damaged: bool,
    /// Stands in for the term recorded in the node's sealed state.
    pub is_in_next_term: bool,
    /// The config in that state, if the node runs the admin stage.
    pub sealed_config: Option<Rc<ClusterConfig>>,
}

impl SimulatedDisk {
    /// Returns a copy of the data that is durable now.
    #[must_use]
    pub fn image(&self) -> Self {
        Self {
            database: self.database.copy(),
            log: self.log.clone(),
            unsynced: None,
            is_damaged: self.is_damaged,
            is_in_next_term: self.is_in_next_term,
            sealed_config: self.sealed_config.clone(),
        }
    }

    /// An unsynced append may be written completely, partly or not at all.
    #[must_use]
    pub fn after_power_failure(&self, rng: &mut Rng) -> Self {
        let mut disk = self.image();
        if let Some(unsynced) = &self.unsynced {
            match tear(&disk.log.pop().unwrap_or_default(), unsynced, rng) {
                Some(appends) => disk.log.extend(appends),
                None => disk.is_damaged = true,
            }
        }
        disk
    }

    pub fn recover(&self) -> Result<RecoveredState, StoreError> {
        if self.is_damaged {
            return Err(StoreError::Damaged("a torn record made the log unreadable".into()));
        }
        let (state, label) = Store::open(self.database.clone(), Thresholds::TINY)?;
        Ok(RecoveredState { state, label, log: Append::merge(self.log.clone()), alarm_kind: None })
    }

    pub fn finish(&mut self, job: LogJob) {
        match job {
            LogJob::Append(append) => {
                self.unsynced = None;
                self.log.push(append);
            }
            LogJob::Trim(saved) => {
                let mut all = Append::merge(std::mem::take(&mut self.log));
                all.records.retain(|record| record.position() > saved);
                self.log.push(all);
            }
        }
    }
}

/// Simulates a torn write: encodes the log's tail in the real format, may damage the last record,
/// and reads it back.
fn tear(synced: &Append, unsynced: &Append, rng: &mut Rng) -> Option<Vec<Append>> {
    let key = MacKey::new(&[0; 32]);
    let (mut chain, mut file) = SegmentCipher::create(&key, 1).ok()?;
    file.extend(chain.encrypt(synced).ok()?);
    let synced_bytes = file.len();
    file.extend(chain.encrypt(unsynced).ok()?);
    let position = rng.random_range(synced_bytes..file.len());
    match rng.random_range(0..5) {
        0 => file.truncate(synced_bytes),
        1 => file.truncate(position),
        2 => file[position..].iter_mut().take(512).for_each(|byte| *byte = !*byte),
        _ => {}
    }
    segment::read(&key, 1, &file).ok()?.iter().map(|record| decode(record).ok()).collect()
}
