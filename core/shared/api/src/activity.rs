//! A node's recent metrics, for the console's charts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_operations::settings::SiteSettings;
use troika_wire::bundle::UnixMs;
use troika_wire::cache::Miss;

use crate::Traffic;
use crate::site::CacheReport;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Activity {
    /// Two seconds apart, for the last 15 minutes.
    pub samples: Vec<ActivitySample>,
    /// The bucket bounds of [`Traffic::latencies`].
    pub latency_bounds_us: Vec<u64>,
    pub cache: CacheReport,
    /// The settings that this node applies, if it has read them since it started.
    pub settings: Option<SiteSettings>,
}

/// Counters are cumulative since the node started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ActivitySample {
    /// Counts from 1.
    pub number: u64,
    /// By the node's own clock.
    pub time: UnixMs,
    pub traffic: Traffic,
    pub clients: crate::ClientLoad,
    pub hits: u64,
    pub misses: BTreeMap<Miss, u64>,
    pub bypassed: u64,
    pub is_cache_serving: bool,
    /// The measured cache miss rate, also while all reads are being ordered.
    pub miss_percent: Option<u8>,
    pub threshold_percent: Option<u8>,
}
