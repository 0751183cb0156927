//! Settings and statistics of the fast-read cache.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CacheMode {
    /// Bypasses the cache and orders all reads while the miss rate is above the threshold.
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheSettings {
    pub mode: CacheMode,
    /// The miss rate above which `Auto` orders all reads.
    pub threshold_percent: u8,
    /// How long the miss rate is measured for.
    pub window_ms: u32,
    pub bytes: u64,
}

impl Default for CacheSettings {
    fn default() -> Self {
        Self { mode: CacheMode::Auto, threshold_percent: 70, window_ms: 1000, bytes: 64 << 20 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Miss {
    Cold,
    Evicted,
    Invalidated,
    ProbeTimedOut,
    EpochChange,
}

impl Miss {
    pub const ALL: [Self; 5] =
        [Self::Cold, Self::Evicted, Self::Invalidated, Self::ProbeTimedOut, Self::EpochChange];
}

/// How a request was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Cache,
    Miss(Miss),
    /// The request was ordered without consulting the cache.
    Bypass,
}

/// The state of one Troxy's cache and its miss-rate monitor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CacheCondition {
    /// False while all reads are ordered.
    pub serving: bool,
    /// How often the monitor has switched the cache on or off.
    pub switches: u64,
    /// The miss rate in the last window. While all reads are ordered, the rate that would have
    /// missed.
    pub miss_percent: Option<u8>,
    pub entries: usize,
    pub bytes: usize,
    pub fast_read_us: Option<f64>,
    pub ordered_read_us: Option<f64>,
    /// The miss rate at which the cache stops saving time.
    pub suggested_threshold_percent: Option<u8>,
}
