//! Starts and configures SplitBFT's Preparation, Confirmation and broker from the trusted part.

use troika_api::{CompartmentRole, OrderingCompartments, PublicKey};
use troika_control::messages::OrderingPorts;
use troika_control::start_config::{BrokerStartConfig, StartConfig};
use troika_runtime::agent;
use troika_runtime::channels::{ChannelEnd, Pairing, TROXY_LOCAL_CHANNEL};
use troika_runtime::links::FIRST_PILLAR_CHANNEL;
use troika_wire::keyring::Keyring;

use crate::config_channel::ConfigChannel;
use crate::{AttachContext, StartupContext};

pub struct OrderingChannels {
    voters: [ConfigChannel<(StartConfig, Keyring)>; 2],
    broker: ConfigChannel<BrokerStartConfig>,
    broker_peer_port: u16,
    ports: OrderingPorts,
}

impl OrderingChannels {
    pub fn start(startup: &StartupContext) -> anyhow::Result<Self> {
        let StartupContext { launch, platform, link_key, .. } = startup;
        let ports = agent::start_ordering_compartments()?;
        let voter = |role, port| {
            let pairing = Pairing::new(platform.clone(), *link_key, role)?;
            ConfigChannel::connect(pairing, port).map(|(config_channel, ())| config_channel)
        };
        let voters = [
            voter(CompartmentRole::Preparation, ports.preparation)?,
            voter(CompartmentRole::Confirmation, ports.confirmation)?,
        ];
        let pairing = Pairing::on_host(launch, *link_key, CompartmentRole::Broker)?;
        let (broker, broker_peer_port) = ConfigChannel::connect(pairing, ports.broker)?;
        Ok(Self { voters, broker, broker_peer_port, ports })
    }

    pub fn identities(&self) -> OrderingCompartments {
        let [preparation, confirmation] = self.voters.each_ref().map(|voter| voter.identity);
        OrderingCompartments { preparation, confirmation, broker: self.broker.identity.link_key }
    }

    pub fn keyring(&self, execution: PublicKey, salt: [u8; 16]) -> Keyring {
        let OrderingCompartments { preparation, confirmation, .. } = self.identities();
        Keyring { keys: [preparation.link_key, confirmation.link_key, execution], salt }
    }

    /// Sends each program its start configuration. Returns Troxy's channel to the broker.
    pub fn send_config(
        &mut self,
        keyring: Keyring,
        replica_port: u16,
        AttachContext { keystore, start_config, mesh, multiplexer, .. }: &mut AttachContext,
    ) -> anyhow::Result<ChannelEnd> {
        self.voters
            .iter_mut()
            .for_each(|voter| voter.send_config((start_config.clone(), keyring), None));
        let link_certificate = keystore.lock().certify_link(self.broker.identity.link_key)?;
        let (start_config, ports) = (start_config.clone(), self.ports);
        let start_config =
            BrokerStartConfig { start_config, link_certificate, ports, replica_port };
        self.broker.send_config(start_config, Some(mesh.attestation.unrecorded()));
        multiplexer.relay(FIRST_PILLAR_CHANNEL, self.broker_peer_port);
        Ok(self.broker.end(TROXY_LOCAL_CHANNEL))
    }
}
