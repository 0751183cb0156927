//! Client connection settings (the `[clients]` table of `node.toml`) and load counters.

use std::num::{NonZeroU16, NonZeroU32};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

/// A larger number was probably meant as bytes.
const MEMORY_MIB: RangeInclusive<u32> = 64..=1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientSettings {
    /// Every connection begins with a load balancer's PROXY header, of version 1 or 2.
    pub proxy_protocol: bool,
    pub connections_max: NonZeroU32,
    pub idle_seconds: NonZeroU16,
    /// Troxy's memory limit. In an enclave it can only lower the image's limit.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "memory_mib")]
    pub memory_mib: Option<NonZeroU32>,
}

/// The resources that a node's clients use, and what the node has rejected since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ClientLoad {
    pub memory_bytes: u64,
    pub memory_budget_bytes: u64,
    pub connections: u64,
    pub refused: RefusedCounts,
    pub shed: ShedCounts,
}

/// Rejected requests, by the limit that they hit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RefusedCounts {
    pub memory: u64,
    pub connections: u64,
    /// The request waited too long in the queue for ordering.
    pub queue: u64,
}

/// Connections that were closed to free memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ShedCounts {
    /// Idle, or waiting for their clients.
    pub stalled: u64,
    /// Active, but belonging to the client that used the most memory.
    pub largest: u64,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            proxy_protocol: false,
            connections_max: const { NonZeroU32::new(16_384).unwrap() },
            idle_seconds: const { NonZeroU16::new(60).unwrap() },
            memory_mib: None,
        }
    }
}

impl ClientSettings {
    pub fn idle_timeout(&self) -> Duration {
        Duration::from_secs(self.idle_seconds.get().into())
    }
}

fn memory_mib<'de, D: Deserializer<'de>>(source: D) -> Result<Option<NonZeroU32>, D::Error> {
    let mib = u32::deserialize(source).ok().filter(|mib| MEMORY_MIB.contains(mib));
    mib.map(NonZeroU32::new).ok_or_else(|| {
        let (least, most) = MEMORY_MIB.into_inner();
        de::Error::custom(format!("memory_mib must be a number of MiB from {least} to {most}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_memory_size_is_rejected() {
        let read =
            |mib| serde_json::from_str::<ClientSettings>(&format!(r#"{{"memory_mib": {mib}}}"#));
        assert_eq!(read("64").unwrap().memory_mib, NonZeroU32::new(64));
        for wrong in ["0", "63", "-5", "1.5", "536870912", r#""1GiB""#] {
            assert!(read(wrong).unwrap_err().to_string().contains("from 64 to 1048576"), "{wrong}");
        }
        assert_eq!(
            serde_json::from_str::<ClientSettings>("{}").unwrap(),
            ClientSettings::default()
        );
    }
}
