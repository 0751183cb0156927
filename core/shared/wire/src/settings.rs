//! The settings that all nodes of a cluster share.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits::{BATCH_BUNDLES_MAX, BUNDLE_REQUESTS_MAX};

pub const PILLARS_MAX: u8 = 16;
/// Ticks in the first timeout of a view.
pub const TICKS_PER_TIMEOUT: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Settings {
    /// Ordering threads in each replica.
    pub pillars: u8,
    /// Order numbers between checkpoints.
    pub checkpoint_interval: u64,
    /// How far above its stable checkpoint a replica votes.
    pub window: u64,
    /// If off, every request gets its own order number. That is only useful for benchmarks.
    pub batching: bool,
    /// How long a leader may stay silent, or leave a bundle waiting, before it is suspected.
    pub leader_timeout_ms: u64,
    /// How long a client waits for a vote before it is told that there is no quorum.
    pub request_timeout_ms: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("{name} must be from {} to {}, not {value}", allowed.start(), allowed.end())]
    OutOfRange { name: &'static str, value: u64, allowed: RangeInclusive<u64> },
    #[error("splitbft has no pillars, so their number must be 1")]
    NoPillars,
}

pub fn check_range(
    name: &'static str,
    value: u64,
    allowed: RangeInclusive<u64>,
) -> Result<(), SettingError> {
    if allowed.contains(&value) {
        Ok(())
    } else {
        Err(SettingError::OutOfRange { name, value, allowed })
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pillars: 2,
            checkpoint_interval: 64,
            window: 256,
            batching: true,
            leader_timeout_ms: 800,
            request_timeout_ms: 4000,
        }
    }
}

impl Settings {
    pub fn validate(&self) -> Result<(), SettingError> {
        check_range("pillars", self.pillars.into(), 1..=PILLARS_MAX.into())?;
        check_range("checkpoint_interval", self.checkpoint_interval, 1..=512)?;
        check_range("window", self.window, 2 * self.checkpoint_interval..=1024)?;
        check_range("leader_timeout_ms", self.leader_timeout_ms, 80..=600_000)?;
        check_range("request_timeout_ms", self.request_timeout_ms, 100..=600_000)
    }

    /// The interval that drives heartbeats, resends and timeouts.
    pub fn tick(&self) -> Duration {
        Duration::from_millis(self.leader_timeout_ms) / TICKS_PER_TIMEOUT
    }

    pub fn request_timeout(&self) -> Duration {
        Duration::from_millis(self.request_timeout_ms)
    }

    pub fn bundle_requests_max(&self) -> usize {
        if self.batching { BUNDLE_REQUESTS_MAX } else { 1 }
    }

    pub fn batch_bundles_max(&self) -> usize {
        if self.batching { BATCH_BUNDLES_MAX } else { 1 }
    }
}
