//! The settings that the owner changes at run time, and that every Troxy applies.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use troika_wire::cache::{CacheMode, CacheSettings};
use troika_wire::{Digest, SettingError, check_range};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingsOperation {
    /// Returns the settings and the host names. It needs no token.
    Get,
    /// Only the owner may send this.
    Change(SettingsChange),
}

/// The settings and hosts that every Troxy applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteConfiguration {
    pub settings: SiteSettings,
    pub hosts: Hosts,
    /// The sites whose rules demand a client certificate. The default site has an empty name.
    pub certificate_sites: BTreeSet<String>,
}

/// Host names, each with the digest of its encrypted certificate.
pub type Hosts = BTreeMap<String, Option<Digest>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SiteSettings {
    pub cache_mode: CacheMode,
    pub cache_threshold_percent: u8,
    pub cache_window_ms: u32,
    pub cache_bytes: u64,
    pub access_log: bool,
    /// The storage limit for all sites and apps together. The keys have the same limit, separately.
    pub storage_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SettingsChange {
    pub cache_mode: Option<CacheMode>,
    pub cache_threshold_percent: Option<u8>,
    pub cache_window_ms: Option<u32>,
    pub cache_bytes: Option<u64>,
    pub access_log: Option<bool>,
    pub storage_bytes: Option<u64>,
}

impl Default for SiteSettings {
    fn default() -> Self {
        let CacheSettings { mode, threshold_percent, window_ms, bytes } = CacheSettings::default();
        Self {
            cache_mode: mode,
            cache_threshold_percent: threshold_percent,
            cache_window_ms: window_ms,
            cache_bytes: bytes,
            access_log: false,
            storage_bytes: 64 << 30,
        }
    }
}

impl SiteSettings {
    pub fn cache(&self) -> CacheSettings {
        CacheSettings {
            mode: self.cache_mode,
            threshold_percent: self.cache_threshold_percent,
            window_ms: self.cache_window_ms,
            bytes: self.cache_bytes,
        }
    }

    pub fn validate(&self) -> Result<(), SettingError> {
        check_range("cache_threshold_percent", self.cache_threshold_percent.into(), 0..=100)?;
        check_range("cache_window_ms", self.cache_window_ms.into(), 100..=3_600_000)?;
        check_range("cache_bytes", self.cache_bytes, 0..=16 << 30)
    }

    #[must_use]
    pub fn with(self, change: SettingsChange) -> Self {
        Self {
            cache_mode: change.cache_mode.unwrap_or(self.cache_mode),
            cache_threshold_percent: change
                .cache_threshold_percent
                .unwrap_or(self.cache_threshold_percent),
            cache_window_ms: change.cache_window_ms.unwrap_or(self.cache_window_ms),
            cache_bytes: change.cache_bytes.unwrap_or(self.cache_bytes),
            access_log: change.access_log.unwrap_or(self.access_log),
            storage_bytes: change.storage_bytes.unwrap_or(self.storage_bytes),
        }
    }
}
