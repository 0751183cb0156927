//! A host hides a running incarnation while its clone takes part in the next epoch. The moment
//! that one node enters that epoch, the hidden one is let loose on the members who have not.

use troika_wire::Epoch;
use troika_wire::health::Phase;

use crate::World;
use crate::world::HostId;

impl World {
    pub(crate) fn lay_ambush(&mut self, hidden: HostId) {
        tracing::info!(now = ?self.now(), hidden, "ambush");
        self.divide(&[hidden]);
        self.ambush_after = self.hosts.iter().map(|host| host.health.epoch).max();
    }

    pub(crate) fn spring_ambush(&mut self, first: HostId, entered: Epoch) {
        if self.ambush_after.take_if(|epoch| entered > *epoch).is_some() {
            let others = (0..self.hosts.len()).filter(|host| *host != first);
            let behind: Vec<_> =
                others.filter(|host| self.hosts[*host].health.phase == Phase::Voting).collect();
            let deaf: Vec<_> = self.network.deaf.iter().map(|(host, _)| *host).collect();
            let behind = if deaf.is_empty() { behind } else { deaf };
            tracing::info!(?behind, "ambush sprung");
            self.divide(&behind);
        }
    }
}
