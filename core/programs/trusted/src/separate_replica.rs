//! Connects the trusted part to a replica in a separate compartment, through local channels.

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_api::{CompartmentIdentity, CompartmentRole, Compartments, PublicKey};
use troika_control::messages::Launch;
use troika_control::start_config::StartConfig;
use troika_platform::PlatformError;
use troika_runtime::channels::{
    AUTHENTICATOR_CHANNEL, ChannelEnd, FIRST_COUNTERS_CHANNEL, Pairing, TROXY_LOCAL_CHANNEL,
};
use troika_runtime::links::EXECUTION_CHANNEL;
use troika_runtime::{Mailbox, Outlet, Thread, spawn_critical};
use troika_wire::boundary::{FromReplica, LaneStatus, ToReplica};
use troika_wire::envelope::Credential;
use troika_wire::keyring::Keyring;
use troika_wire::ordering::ToOrdering;
use troika_wire::stage::Weigh;
use troika_wire::{Incarnation, Protocol};

use crate::config_channel::ConfigChannel;
use crate::ordering_compartments::OrderingChannels;
use crate::{AttachContext, AttachedReplica, ReplicaHandle, TrustedComponents, serve_with};

/// The limit is low, because the receiver may never read and this program has little memory.
const QUEUED_BYTES_MAX: usize = 16 * 1024 * 1024;

struct SeparateReplica {
    /// The replica also receives its link certificate and the owner's credential.
    replica: ConfigChannel<(StartConfig, Vec<u8>, Credential, Option<Keyring>)>,
    peer_port: u16,
    voting_key: PublicKey,
    ordering: Option<OrderingChannels>,
    keyring: Option<Keyring>,
}

pub fn serve(launch: Launch, components: TrustedComponents) -> anyhow::Result<()> {
    let port = launch.replica_port.context("the agent did not provide the replica's port")?;
    serve_with(launch, components, |startup| {
        let pairing =
            Pairing::new(startup.platform.clone(), startup.link_key, CompartmentRole::Replica)?;
        let (replica, (peer_port, voting_key)) = ConfigChannel::connect(pairing, port)?;
        let is_splitbft = startup.protocol == Some(Protocol::SplitBft);
        let ordering = is_splitbft.then(|| OrderingChannels::start(&startup)).transpose()?;
        Ok(SeparateReplica { replica, peer_port, voting_key, ordering, keyring: None })
    })
}

impl ReplicaHandle for SeparateReplica {
    fn compartments(&self) -> Option<Compartments> {
        let splitbft = self.ordering.as_ref().map(OrderingChannels::identities);
        let CompartmentIdentity { enclave, link_key } = self.replica.identity;
        Some(Compartments { enclave, link_key, splitbft })
    }

    fn can_run(&self, protocol: Protocol) -> bool {
        self.ordering.is_some() == (protocol == Protocol::SplitBft)
    }

    fn incarnation(&mut self, salt: [u8; 16]) -> Result<Incarnation, PlatformError> {
        self.keyring = self.ordering.as_ref().map(|others| others.keyring(self.voting_key, salt));
        Ok(self.keyring.map_or(Incarnation(salt), |keyring| keyring.incarnation()))
    }

    fn attach(&mut self, mut context: AttachContext) -> anyhow::Result<AttachedReplica> {
        let ordering = self.ordering.as_mut().zip(self.keyring);
        let send = |(others, keyring): (&mut OrderingChannels, _)| {
            others.send_config(keyring, self.replica.port, &mut context)
        };
        let to_broker = ordering.map(send).transpose()?;

        let AttachContext { keystore, start_config, owner, mesh, counters, .. } = context;
        let certificate = keystore.lock().certify_link(self.replica.identity.link_key)?;
        let config = (start_config.clone(), certificate, owner, self.keyring);
        self.replica.send_config(config, Some(mesh.attestation.clone()));
        context.multiplexer.relay(EXECUTION_CHANNEL, self.peer_port);

        let end = self.replica.end(AUTHENTICATOR_CHANNEL);
        let serve = async || end.open().await?.serve(context.authenticator).await;
        Thread::spawn("authenticator", serve)?.detach();
        for (index, counters) in (0..).zip(counters).filter(|_| to_broker.is_none()) {
            let end = self.replica.end(FIRST_COUNTERS_CHANNEL + index);
            let serve = async || end.open().await?.serve(counters).await;
            Thread::spawn(&format!("trinx-{index}"), serve)?.detach();
        }
        Ok(route(self.replica.end(TROXY_LOCAL_CHANNEL), to_broker, context.troxy))
    }
}

/// Routes Troxy's messages. Ordering input goes to the broker if there is one.
fn route(
    to_replica: ChannelEnd,
    to_broker: Option<ChannelEnd>,
    troxy: Outlet<FromReplica>,
) -> AttachedReplica {
    let (replica, broker) = (Mailbox::default(), Mailbox::default());
    let (has_broker, gauges) =
        (to_broker.is_some(), vec![replica.gauge().clone(), broker.gauge().clone()]);
    let (for_replica, for_broker) = (replica.clone(), broker.clone());
    AttachedReplica {
        deliver: Box::new(move |message| match message {
            ToReplica::Submit(bundle) if has_broker => {
                broker.offer(ToOrdering::Submit(bundle), QUEUED_BYTES_MAX)
            }
            ToReplica::TransferLeadership(epoch, view) if has_broker => {
                broker.post(ToOrdering::TransferLeadership(epoch, view))
            }
            ToReplica::Signed(..)
            | ToReplica::ForceStart(_)
            | ToReplica::TransferLeadership(..) => replica.post(message),
            ToReplica::Submit(_) | ToReplica::FindReplies(_) => {
                replica.offer(message, QUEUED_BYTES_MAX)
            }
        }),
        gauges,
        on_troxy_thread: Box::new(move || {
            spawn_critical(relay::<_, FromReplica>(to_replica, for_replica, troxy.clone()));
            if let Some(end) = to_broker {
                spawn_critical(relay::<_, LaneStatus>(end, for_broker, troxy));
            }
        }),
    }
}

/// Applies backpressure: stops reading from a program that floods Troxy or does not read its input.
async fn relay<Out: Serialize + Weigh, In: DeserializeOwned + Into<FromReplica>>(
    end: ChannelEnd,
    outbox: Mailbox<Out>,
    troxy: Outlet<FromReplica>,
) -> anyhow::Result<()> {
    let (wakes, yields_to) =
        (vec![troxy.gauge.clone()], vec![troxy.gauge.clone(), outbox.gauge().clone()]);
    let deliver = |message: In| troxy.post(message.into());
    end.forward(outbox, Some, wakes, yields_to, deliver).await
}
