//! How a node treats its clients' connections: the `[clients]` table of `node.toml`.

use std::num::{NonZeroU16, NonZeroU32};
use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

/// A greater figure is more likely one of bytes.
const MEMORY_MIB: RangeInclusive<u32> = 64..=1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clients {
    /// Every connection begins with a load balancer's PROXY header, of version 1 or 2.
    pub proxy_protocol: bool,
    pub connections_max: NonZeroU32,
    pub idle_seconds: NonZeroU16,
    /// Troxy's memory. In an enclave it can only lower what the image has.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "memory_mib")]
    pub memory_mib: Option<NonZeroU32>,
}

/// What a node's clients hold, and what it has turned away since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClientLoad {
    pub memory_bytes: u64,
    pub memory_budget_bytes: u64,
    pub connections: u64,
    pub refused: RefusedCounts,
    pub shed: ShedCounts,
}

/// Requests, by the limit that they met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedCounts {
    pub memory: u64,
    pub connections: u64,
    /// Its turn to be ordered did not come in time.
    pub queue: u64,
}

/// Connections that were closed to free memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShedCounts {
    /// Idle, or waiting for their clients.
    pub stalled: u64,
    /// Busy, but of the client that held most.
    pub largest: u64,
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            proxy_protocol: false,
            connections_max: const { NonZeroU32::new(16_384).unwrap() },
            idle_seconds: const { NonZeroU16::new(60).unwrap() },
            memory_mib: None,
        }
    }
}

impl Clients {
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
    fn a_memory_size_that_would_not_be_kept_is_refused() {
        let read = |mib| serde_json::from_str::<Clients>(&format!(r#"{{"memory_mib": {mib}}}"#));
        assert_eq!(read("64").unwrap().memory_mib, NonZeroU32::new(64));
        for wrong in ["0", "63", "-5", "1.5", "536870912", r#""1GiB""#] {
            assert!(read(wrong).unwrap_err().to_string().contains("from 64 to 1048576"), "{wrong}");
        }
        assert_eq!(serde_json::from_str::<Clients>("{}").unwrap(), Clients::default());
    }
}
