//! An enclave's memory is fixed, and running out ends the node. So what clients and settings can
//! make Troxy hold is limited to shares of it.

use std::num::NonZeroU32;

use troika_api::Clients;

const TRANSFERS_MAX: usize = 2048;
const TRANSFER_BYTES: u64 = 256 * 1024;
const ROOM_BYTES_MAX: u64 = 256 * 1024 * 1024;
/// With TLS, and a head of the usual size.
const CONNECTION_BYTES: u64 = 32 * 1024;

#[derive(Clone, Copy)]
pub struct Budget {
    /// A quarter each for the cache, long bodies and connections.
    share_bytes: u64,
}

impl Budget {
    /// An enclave's image sets the variable, so it is measured.
    pub fn of_this_program() -> Self {
        let mib =
            std::env::var("TROIKA_TROXY_MEMORY_MIB").ok().and_then(|mib| mib.parse::<u32>().ok());
        Self { share_bytes: mib.map_or(u64::MAX, |mib| (u64::from(mib) << 20) / 4) }
    }

    pub fn limit(self, clients: Clients) -> Clients {
        let room =
            u32::try_from(self.share_bytes / CONNECTION_BYTES).ok().and_then(NonZeroU32::new);
        Clients {
            connections_max: clients.connections_max.min(room.unwrap_or(NonZeroU32::MAX)),
            ..clients
        }
    }

    pub(crate) fn cache_bytes(self, wanted: u64) -> u64 {
        wanted.min(self.share_bytes)
    }

    /// For etcd's API. It comes out of the last quarter, as does ordering.
    pub(crate) fn room_bytes(self) -> usize {
        (self.share_bytes / 2).min(ROOM_BYTES_MAX) as usize
    }

    pub(crate) fn transfers(self) -> usize {
        (self.share_bytes / TRANSFER_BYTES).min(TRANSFERS_MAX as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_enclave_lowers_the_limits() {
        let limits = |budget: Budget| {
            (
                budget.limit(Clients::default()).connections_max.get(),
                budget.transfers(),
                budget.cache_bytes(1 << 30),
            )
        };
        assert_eq!(limits(Budget::of_this_program()), (16_384, 2048, 1 << 30));
        assert_eq!(limits(Budget { share_bytes: 128 << 20 }), (4096, 512, 128 << 20));
    }
}
