//! What a node has counted lately, for the console's charts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_operations::site::SiteSettings;
use troika_wire::bundle::UnixMs;
use troika_wire::cache::Miss;

use crate::Traffic;
use crate::site::CacheReport;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// Two seconds apart, for the last 15 minutes.
    pub samples: Vec<Sample>,
    /// Of [`Traffic::latencies`].
    pub latency_bounds_us: Vec<u64>,
    pub cache: CacheReport,
    /// Those that this node follows, if it has read them since it started.
    pub settings: Option<SiteSettings>,
}

/// Each count is since the node started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    /// From 1.
    pub number: u64,
    /// By the node's own clock.
    pub time: UnixMs,
    pub traffic: Traffic,
    pub clients: crate::ClientLoad,
    pub hits: u64,
    pub misses: BTreeMap<Miss, u64>,
    pub bypassed: u64,
    pub is_cache_serving: bool,
    /// What the monitor saw, also while it had all reads ordered.
    pub miss_percent: Option<u8>,
    pub threshold_percent: Option<u8>,
}
