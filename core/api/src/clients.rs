//! How a node treats its clients' connections: the `[clients]` table of `node.toml`.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clients {
    /// Every connection begins with a load balancer's PROXY header, of version 1 or 2.
    pub proxy_protocol: bool,
    pub connections_max: NonZeroU32,
    pub idle_seconds: NonZeroU16,
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            proxy_protocol: false,
            connections_max: const { NonZeroU32::new(16_384).unwrap() },
            idle_seconds: const { NonZeroU16::new(60).unwrap() },
        }
    }
}

impl Clients {
    pub fn idle_timeout(&self) -> Duration {
        Duration::from_secs(self.idle_seconds.get().into())
    }
}
