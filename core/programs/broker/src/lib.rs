//! The SplitBFT broker program. It connects the broker to its peers, and to each compartment of its
//! node through a local channel. It is untrusted, and this file is all of it.

use std::process::ExitCode;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_broker::BrokerLane;
use troika_control::messages::Launch;
use troika_control::start_config::BrokerStartConfig;
use troika_dependent::start_mesh;
use troika_platform::{CompartmentRole, SigningKey};
use troika_runtime::channels::{
    BROKER_CHANNEL, ChannelEnd, LocalChannel, Pairing, TROXY_LOCAL_CHANNEL,
};
use troika_runtime::links::{FIRST_PILLAR_CHANNEL, Links};
use troika_runtime::{Mailbox, Multiplexer, agent, drive, spawn_critical};
use troika_splitbft::{CompartmentRequest, CompartmentResponse, SignatureCache};
use troika_wire::ordering::{LaneInput, LaneOutput};
use troika_wire::stage::{Stage, Weigh};

type Input = <BrokerLane as Stage>::Input;

pub fn main() -> ExitCode {
    agent::run(&[CompartmentRole::Broker], serve)
}

pub fn serve(launch: Launch) -> anyhow::Result<()> {
    let link_key = SigningKey::generate()?;
    let trusted = Pairing::on_host(&launch, link_key.public()?, CompartmentRole::Trusted)?;
    let mut multiplexer = Multiplexer::default();
    let troxy =
        ChannelEnd::Accepting(trusted.clone(), multiplexer.add_listener(TROXY_LOCAL_CHANNEL));
    troika_dependent::serve("broker", trusted, multiplexer, |config_channel| {
        run(launch, link_key, config_channel, troxy)
    })
}

async fn run(
    launch: Launch,
    link_key: SigningKey,
    mut config_channel: LocalChannel,
    troxy: ChannelEnd,
) -> anyhow::Result<()> {
    // The trusted part owns the peer port and relays other brokers' connections to this listener.
    let (peers, peer_port) = troika_dependent::listen_on_loopback()?;
    config_channel.send(&peer_port).await?;
    let BrokerStartConfig { start_config, link_certificate, ports, replica_port } =
        config_channel.receive().await?;
    let mesh = start_mesh(&start_config, &link_key, &link_certificate, config_channel)?;
    let mut multiplexer = Multiplexer::default();
    let links = Links::open(&mesh, multiplexer.add_listener(FIRST_PILLAR_CHANNEL));
    spawn_critical(multiplexer.serve(peers));

    let inbox = Mailbox::default();
    let dial = |role, port| {
        let pairing = Pairing::on_host(&launch, link_key.public()?, role)?;
        anyhow::Ok(ChannelEnd::Dialing { pairing, port, channel: BROKER_CHANNEL })
    };
    let answered = |answer: CompartmentResponse| LaneInput::Trusted(vec![answer]);
    let preparation =
        connect(dial(CompartmentRole::Preparation, ports.preparation)?, &inbox, answered);
    let confirmation =
        connect(dial(CompartmentRole::Confirmation, ports.confirmation)?, &inbox, answered);
    let execution = connect(dial(CompartmentRole::Replica, replica_port)?, &inbox, |input| input);
    let troxy = connect(troxy, &inbox, LaneInput::Node);

    let gauges = [preparation.gauge(), confirmation.gauge(), execution.gauge(), troxy.gauge()];
    let gauges = gauges.map(Clone::clone).to_vec();
    let mut lane = BrokerLane::new(&start_config.context(), SignatureCache::default());
    drive(&mut lane, inbox, links, gauges.clone(), gauges, |output| {
        match output {
            LaneOutput::Trusted(calls) => calls.into_iter().for_each(|call| match call {
                CompartmentRequest::Preparation(call) => preparation.post(call),
                CompartmentRequest::Confirmation(call) => confirmation.post(call),
            }),
            LaneOutput::Execution(epoch, claim) => execution.post((epoch, claim)),
            LaneOutput::Troxy(status) => troxy.post(status),
            // The broker is the only lane.
            LaneOutput::Lane(..) => {}
        }
        None
    })
    .await
}

/// Connects to a compartment. Returns the outgoing mailbox and posts incoming messages to `inbox`.
fn connect<Out: Serialize + Weigh + 'static, In: DeserializeOwned + 'static>(
    end: ChannelEnd,
    inbox: &Mailbox<Input>,
    as_input: fn(In) -> Input,
) -> Mailbox<Out> {
    let (outbox, inbox) = (Mailbox::default(), inbox.clone());
    let gauges = vec![inbox.gauge().clone()];
    let deliver = move |message| inbox.post(as_input(message));
    spawn_critical(end.forward(outbox.clone(), Some, gauges.clone(), gauges, deliver));
    outbox
}
