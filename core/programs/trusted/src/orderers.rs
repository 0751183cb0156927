//! SplitBFT's Preparation, Confirmation and broker, as their trusted part deals with them.

use troika_api::{OrderingCompartments, PublicKey, Role};
use troika_control::messages::OrderingPorts;
use troika_control::start_config::{BrokerStartConfig, StartConfig};
use troika_runtime::agent;
use troika_runtime::channels::{End, Pairing, TROXY_DUCT};
use troika_runtime::links::FIRST_PILLAR_CHANNEL;
use troika_wire::keyring::Keyring;

use crate::briefer::Briefer;
use crate::{Attachment, Outset};

pub struct Summoned {
    voters: [Briefer<(StartConfig, Keyring)>; 2],
    broker: Briefer<BrokerStartConfig>,
    broker_peer_port: u16,
    ports: OrderingPorts,
}

impl Summoned {
    pub fn summon(Outset { launch, platform, link_key, .. }: &Outset) -> anyhow::Result<Self> {
        let ports = agent::summon_orderers()?;
        let voter = |role, port| {
            let pairing = Pairing::new(platform.clone(), *link_key, role)?;
            Briefer::meet(pairing, port).map(|(briefer, ())| briefer)
        };
        let voters = [
            voter(Role::Preparation, ports.preparation)?,
            voter(Role::Confirmation, ports.confirmation)?,
        ];
        let (broker, broker_peer_port) =
            Briefer::meet(Pairing::on_host(launch, *link_key, Role::Broker)?, ports.broker)?;
        Ok(Self { voters, broker, broker_peer_port, ports })
    }

    pub fn orderers(&self) -> OrderingCompartments {
        let [preparation, confirmation] = self.voters.each_ref().map(|voter| voter.sibling);
        OrderingCompartments { preparation, confirmation, broker: self.broker.sibling.link_key }
    }

    pub fn keyring(&self, execution: PublicKey, salt: [u8; 16]) -> Keyring {
        let OrderingCompartments { preparation, confirmation, .. } = self.orderers();
        Keyring { keys: [preparation.link_key, confirmation.link_key, execution], salt }
    }

    /// Returns Troxy's duct to the broker.
    pub fn brief(
        &mut self,
        keyring: Keyring,
        replica_port: u16,
        Attachment { keeper, briefing, gate, switchboard, .. }: &mut Attachment,
    ) -> anyhow::Result<End> {
        self.voters.iter_mut().for_each(|voter| voter.brief((briefing.clone(), keyring), None));
        let link_certificate = keeper.vault().certify_link(self.broker.sibling.link_key)?;
        let (briefing, ports) = (briefing.clone(), self.ports);
        let briefing = BrokerStartConfig { briefing, link_certificate, ports, replica_port };
        self.broker.brief(briefing, Some(gate.off_record()));
        switchboard.relay(FIRST_PILLAR_CHANNEL, self.broker_peer_port);
        Ok(self.broker.end(TROXY_DUCT))
    }
}
