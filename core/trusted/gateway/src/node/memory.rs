//! Divides Troxy's memory. An enclave's memory is fixed, and running out of it stops the node.
//!
//! The cache and the clients share one half. The other half is for the program, its logs, ordering,
//! the peer links and heap fragmentation.

use troika_api::ClientSettings;

/// The size of the shipped enclave.
const DEFAULT_MIB: u32 = 512;

#[derive(Clone, Copy)]
pub struct MemoryLayout {
    bytes: u64,
}

impl MemoryLayout {
    /// An enclave's image sets the variable, so it is measured, and its host cannot claim more.
    pub fn from_environment(clients: &ClientSettings) -> Self {
        let of_image = std::env::var("TROIKA_TROXY_MEMORY_MIB").ok().and_then(|it| it.parse().ok());
        let mib = of_image.into_iter().chain(clients.memory_mib.map(u32::from)).min();
        Self { bytes: u64::from(mib.unwrap_or(DEFAULT_MIB)) << 20 }
    }

    pub fn cache_bytes(self, wanted: u64) -> u64 {
        wanted.min(self.bytes / 4)
    }

    pub fn client_bytes(self, wanted_for_cache: u64) -> usize {
        (self.bytes / 2 - self.cache_bytes(wanted_for_cache)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_and_the_clients_share_half_of_the_memory() {
        let mib = |memory_mib: Option<u32>, cache_mib: u64| {
            let memory_mib = memory_mib.map(|mib| mib.try_into().unwrap());
            let memory = MemoryLayout::from_environment(&ClientSettings {
                memory_mib,
                ..ClientSettings::default()
            });
            (memory.cache_bytes(cache_mib << 20) >> 20, memory.client_bytes(cache_mib << 20) >> 20)
        };
        assert_eq!(mib(None, 64), (64, 192));
        assert_eq!(mib(None, 1024), (128, 128));
        assert_eq!(mib(Some(4096), 1024), (1024, 1024));
        assert_eq!(mib(Some(64), 0), (0, 32));
    }
}
