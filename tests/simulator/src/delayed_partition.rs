//! A partition triggered by an epoch change. A host isolates a running incarnation while its clone
//! joins the next epoch. As soon as one node enters that epoch, the isolated incarnation is
//! connected to the members that have not.

use troika_wire::Epoch;
use troika_wire::health::Phase;

use crate::World;
use crate::world::HostId;

impl World {
    pub(crate) fn arm_delayed_partition(&mut self, hidden: HostId) {
        tracing::info!(now = ?self.now(), hidden, "delayed partition armed");
        self.partition(&[hidden]);
        self.partition_after_epoch = self.hosts.iter().map(|host| host.health.epoch).max();
    }

    pub(crate) fn trigger_delayed_partition(&mut self, first: HostId, entered: Epoch) {
        if self.partition_after_epoch.take_if(|epoch| entered > *epoch).is_some() {
            let others = (0..self.hosts.len()).filter(|host| *host != first);
            let behind: Vec<_> =
                others.filter(|host| self.hosts[*host].health.phase == Phase::Voting).collect();
            let blocked_ports: Vec<_> =
                self.network.blocked_ports.iter().map(|(host, _)| *host).collect();
            let behind = if blocked_ports.is_empty() { behind } else { blocked_ports };
            tracing::info!(?behind, "delayed partition triggered");
            self.partition(&behind);
        }
    }
}
