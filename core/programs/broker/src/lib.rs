//! The broker, with links to the other brokers and a duct to each compartment of its node.

use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_broker::BrokerLane;
use troika_control::messages::Launch;
use troika_control::start_config::BrokerStartConfig;
use troika_platform::certificates::KeyAndChain;
use troika_platform::{Role, SigningKey};
use troika_runtime::channels::{
    BRIEFING_DUCT, BROKER_DUCT, End, Pairing, TROXY_DUCT, serve_dependant,
};
use troika_runtime::links::{FIRST_PILLAR_CHANNEL, Gate, Links, Mesh};
use troika_runtime::{Mailbox, Multiplexer, agent, drive, listen, spawn_vital};
use troika_splitbft::{Answer, Call, Memo};
use troika_wire::boundary::FromBroker;
use troika_wire::ordering::{LaneInput, LaneOutput};
use troika_wire::stage::{Stage, Weigh};

type Input = <BrokerLane as Stage>::Input;

pub fn main() -> ExitCode {
    agent::run(&[Role::Broker], serve)
}

pub fn serve(launch: Launch) -> anyhow::Result<()> {
    serve_dependant("broker", move |ducts| run(launch, ducts))
}

async fn run(launch: Launch, ducts: TcpListener) -> anyhow::Result<()> {
    let link_key = SigningKey::generate()?;
    let pair = |other| Pairing::on_host(&launch, link_key.public()?, other);
    let (trusted, mut switchboard) = (pair(Role::Trusted)?, Multiplexer::default());
    let [to_briefer, to_troxy] = [BRIEFING_DUCT, TROXY_DUCT]
        .map(|channel| End::Answering(trusted.clone(), switchboard.add_line(channel)));
    spawn_vital(switchboard.operate(ducts));

    // The trusted part has the peer port, and relays the brokers' calls to this one.
    let peers = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let mut briefer = to_briefer.open().await?;
    briefer.send(&peers.local_addr()?.port()).await?;
    let BrokerStartConfig { briefing, link_certificate, ports, replica_port } =
        briefer.receive().await?;

    let (gate, inquiries) = Gate::new();
    let own = KeyAndChain::of_link(&link_key, &link_certificate)?;
    let mut switchboard = Multiplexer::default();
    let line = switchboard.add_line(FIRST_PILLAR_CHANNEL);
    let links = Links::open(&Arc::new(Mesh::new(&briefing, &own, gate)?), line);
    spawn_vital(switchboard.operate(peers));
    spawn_vital(inquiries.pass_on(briefer));

    let inbox = Mailbox::default();
    let dial =
        |role, port| pair(role).map(|pairing| End::Dialing { pairing, port, channel: BROKER_DUCT });
    let answered = |answer: Answer| LaneInput::Trusted(vec![answer]);
    let preparation = join(dial(Role::Preparation, ports.preparation)?, &inbox, answered);
    let confirmation = join(dial(Role::Confirmation, ports.confirmation)?, &inbox, answered);
    let execution = join(dial(Role::Replica, replica_port)?, &inbox, |input| input);
    let troxy = join(to_troxy, &inbox, LaneInput::Node);

    let gauges = [preparation.gauge(), confirmation.gauge(), execution.gauge(), troxy.gauge()];
    let gauges = gauges.map(Clone::clone).to_vec();
    let lane = BrokerLane::new(&briefing.seat(), Memo::default());
    drive(lane, inbox, links, gauges.clone(), gauges, |output| {
        match output {
            LaneOutput::Trusted(calls) => calls.into_iter().for_each(|call| match call {
                Call::Preparation(call) => preparation.post(call),
                Call::Confirmation(call) => confirmation.post(call),
            }),
            LaneOutput::Execution(epoch, claim) => execution.post((epoch, claim)),
            LaneOutput::Status(status) => troxy.post(FromBroker::Status(status)),
            LaneOutput::Pillar(status) => troxy.post(FromBroker::Pillar(status)),
            // It is the only lane.
            LaneOutput::Sibling(..) => {}
        }
        None
    })
    .await
}

/// Returns the way to that compartment, and has what comes from there go to `inbox`.
fn join<Out: Serialize + Weigh + 'static, In: DeserializeOwned + 'static>(
    end: End,
    inbox: &Mailbox<Input>,
    as_input: fn(In) -> Input,
) -> Mailbox<Out> {
    let (outbox, inbox) = (Mailbox::default(), inbox.clone());
    let (sent, gauges) = (outbox.clone(), vec![inbox.gauge().clone()]);
    spawn_vital(async move {
        let deliver = |message| inbox.post(as_input(message));
        end.open().await?.carry(sent, gauges.clone(), gauges, deliver).await
    });
    outbox
}
