//! The fast-read cache, as operators tune it and see it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheMode {
    /// Orders all reads while too many would miss.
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

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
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

/// How a request got its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Cache,
    Miss(Miss),
    /// It was ordered without asking the cache.
    Bypass,
}

/// One Troxy's cache and monitor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheCondition {
    /// False while all reads are ordered.
    pub serving: bool,
    /// How often the monitor has changed that.
    pub switches: u64,
    /// In the last window. While all reads are ordered, of those that would have missed.
    pub miss_percent: Option<u8>,
    pub entries: usize,
    pub bytes: usize,
    pub fast_read_us: Option<f64>,
    pub ordered_read_us: Option<f64>,
    /// The miss rate at which the cache stops saving time.
    pub suggested_threshold_percent: Option<u8>,
}
