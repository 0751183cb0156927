//! The SplitBFT broker program. It connects the broker to its peers, and to each compartment of its
//! node through a local channel. It is untrusted, and this file is all of it.

use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_broker::BrokerLane;
use troika_control::messages::Launch;
use troika_control::start_config::BrokerStartConfig;
use troika_platform::certificates::KeyAndChain;
use troika_platform::{CompartmentRole, SigningKey};
use troika_runtime::channels::{
    BROKER_CHANNEL, ChannelEnd, Pairing, START_CONFIG_CHANNEL, TROXY_LOCAL_CHANNEL, serve_dependent,
};
use troika_runtime::links::{AttestationClient, FIRST_PILLAR_CHANNEL, Links, Mesh};
use troika_runtime::{Mailbox, Multiplexer, agent, drive, listen, spawn_critical};
use troika_splitbft::{CompartmentRequest, CompartmentResponse, SignatureCache};
use troika_wire::boundary::FromBroker;
use troika_wire::ordering::{LaneInput, LaneOutput};
use troika_wire::stage::{Stage, Weigh};

type Input = <BrokerLane as Stage>::Input;

pub fn main() -> ExitCode {
    agent::run(&[CompartmentRole::Broker], serve)
}

pub fn serve(launch: Launch) -> anyhow::Result<()> {
    serve_dependent("broker", move |channel_listener| run(launch, channel_listener))
}

async fn run(launch: Launch, channel_listener: TcpListener) -> anyhow::Result<()> {
    let link_key = SigningKey::generate()?;
    let pair = |other| Pairing::on_host(&launch, link_key.public()?, other);
    let (trusted, mut multiplexer) = (pair(CompartmentRole::Trusted)?, Multiplexer::default());
    let [config_endpoint, to_troxy] = [START_CONFIG_CHANNEL, TROXY_LOCAL_CHANNEL]
        .map(|channel| ChannelEnd::Accepting(trusted.clone(), multiplexer.add_listener(channel)));
    spawn_critical(multiplexer.serve(channel_listener));

    // The trusted part owns the peer port and relays other brokers' connections to this listener.
    let peers = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let mut config_channel = config_endpoint.open().await?;
    config_channel.send(&peers.local_addr()?.port()).await?;
    let BrokerStartConfig { start_config, link_certificate, ports, replica_port } =
        config_channel.receive().await?;

    let (gate, attestation_requests) = AttestationClient::new();
    let own = KeyAndChain::for_link(&link_key, &link_certificate)?;
    let mut multiplexer = Multiplexer::default();
    let line = multiplexer.add_listener(FIRST_PILLAR_CHANNEL);
    let links = Links::open(&Arc::new(Mesh::new(&start_config, &own, gate)?), line);
    spawn_critical(multiplexer.serve(peers));
    spawn_critical(attestation_requests.forward(config_channel));

    let inbox = Mailbox::default();
    let dial = |role, port| {
        pair(role).map(|pairing| ChannelEnd::Dialing { pairing, port, channel: BROKER_CHANNEL })
    };
    let answered = |answer: CompartmentResponse| LaneInput::Trusted(vec![answer]);
    let preparation =
        connect(dial(CompartmentRole::Preparation, ports.preparation)?, &inbox, answered);
    let confirmation =
        connect(dial(CompartmentRole::Confirmation, ports.confirmation)?, &inbox, answered);
    let execution = connect(dial(CompartmentRole::Replica, replica_port)?, &inbox, |input| input);
    let troxy = connect(to_troxy, &inbox, LaneInput::Node);

    let gauges = [preparation.gauge(), confirmation.gauge(), execution.gauge(), troxy.gauge()];
    let gauges = gauges.map(Clone::clone).to_vec();
    let lane = BrokerLane::new(&start_config.context(), SignatureCache::default());
    drive(lane, inbox, links, gauges.clone(), gauges, |output| {
        match output {
            LaneOutput::Trusted(calls) => calls.into_iter().for_each(|call| match call {
                CompartmentRequest::Preparation(call) => preparation.post(call),
                CompartmentRequest::Confirmation(call) => confirmation.post(call),
            }),
            LaneOutput::Execution(epoch, claim) => execution.post((epoch, claim)),
            LaneOutput::Status(status) => troxy.post(FromBroker::Status(status)),
            LaneOutput::Pillar(status) => troxy.post(FromBroker::Pillar(status)),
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
    let (sent, gauges) = (outbox.clone(), vec![inbox.gauge().clone()]);
    spawn_critical(async move {
        let deliver = |message| inbox.post(as_input(message));
        end.open().await?.forward(sent, gauges.clone(), gauges, deliver).await
    });
    outbox
}
