//! A host lets its node hear everything, but from the moment that it signs an epoch's start, say nothing.

use crate::World;
use crate::world::HostId;

impl World {
    pub(crate) fn gag_when_it_signs(&mut self, host: HostId) {
        self.to_be_gagged = Some(host);
    }

    pub(crate) fn mind_signature(&mut self, signer: HostId) {
        if self.to_be_gagged.take_if(|host| *host == signer).is_some() {
            tracing::info!("gagged");
            let others = (0..self.hosts.len()).filter(|host| *host != signer);
            self.network.cuts.extend(others.map(|host| (signer, host)));
        }
    }

    pub(crate) fn ungag(&mut self, host: HostId) {
        self.network.cuts.retain(|(from, _)| *from != host);
    }
}
