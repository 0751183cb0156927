//! How Troxy's memory is divided. An enclave's is fixed, and running out ends the node.
//!
//! The cache and the clients share one half. The other is for the program, its logs, ordering,
//! the links to peers, and what the allocator cannot use between blocks.

use troika_api::Clients;

/// As in the enclave that is shipped.
const DEFAULT_MIB: u32 = 512;

#[derive(Clone, Copy)]
pub struct Memory {
    bytes: u64,
}

impl Memory {
    /// An enclave's image sets the variable, so it is measured, and its host cannot claim more.
    pub fn of_this_program(clients: &Clients) -> Self {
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
    fn what_the_cache_takes_the_clients_lack() {
        let mib = |memory_mib: Option<u32>, cache_mib: u64| {
            let memory_mib = memory_mib.map(|mib| mib.try_into().unwrap());
            let memory = Memory::of_this_program(&Clients { memory_mib, ..Clients::default() });
            (memory.cache_bytes(cache_mib << 20) >> 20, memory.client_bytes(cache_mib << 20) >> 20)
        };
        assert_eq!(mib(None, 64), (64, 192));
        assert_eq!(mib(None, 1024), (128, 128));
        assert_eq!(mib(Some(4096), 1024), (1024, 1024));
        assert_eq!(mib(Some(64), 0), (0, 32));
    }
}
