//! Drops a host's outgoing messages once it signs an epoch start. Incoming messages still arrive.

use crate::World;
use crate::world::HostId;

impl World {
    pub(crate) fn mute_after_signing(&mut self, host: HostId) {
        self.host_to_mute = Some(host);
    }

    pub(crate) fn on_start_signed(&mut self, signer: HostId) {
        if self.host_to_mute.take_if(|host| *host == signer).is_some() {
            tracing::info!("muted");
            let others = (0..self.hosts.len()).filter(|host| *host != signer);
            self.network.cuts.extend(others.map(|host| (signer, host)));
        }
    }

    pub(crate) fn unmute(&mut self, host: HostId) {
        self.network.cuts.retain(|(from, _)| *from != host);
    }
}
