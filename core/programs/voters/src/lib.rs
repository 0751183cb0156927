//! Preparation and Confirmation. Each draws a key, learns its cluster from the trusted part, and
//! then only answers its broker. Neither has a file, a peer or a clock.

use std::process::ExitCode;

use serde::de::DeserializeOwned;
use troika_control::messages::{Launch, OpenPlatform};
use troika_control::start_config::StartConfig;
use troika_platform::{Role, random};
use troika_runtime::channels::{BRIEFING_DUCT, BROKER_DUCT, End, Pairing, serve_dependant};
use troika_runtime::{Multiplexer, agent, spawn_vital};
use troika_splitbft::{Answer, Confirmation, Memo, Preparation, SecretKey, Voter};
use troika_wire::keyring::Keyring;

pub fn preparation_main() -> ExitCode {
    agent::run(&[Role::Preparation], |launch| serve_preparation(launch, Launch::open_platform))
}

pub fn confirmation_main() -> ExitCode {
    agent::run(&[Role::Confirmation], |launch| serve_confirmation(launch, Launch::open_platform))
}

pub fn serve_preparation(launch: Launch, open: OpenPlatform) -> anyhow::Result<()> {
    serve(&launch, open, Preparation::new, Preparation::answer)
}

pub fn serve_confirmation(launch: Launch, open: OpenPlatform) -> anyhow::Result<()> {
    serve(&launch, open, Confirmation::new, Confirmation::answer)
}

fn serve<C: 'static, Call: DeserializeOwned + 'static>(
    launch: &Launch,
    open: OpenPlatform,
    new: fn(Voter) -> C,
    answer: fn(&mut C, Call) -> Answer,
) -> anyhow::Result<()> {
    let key = SecretKey::from_seed(&random()?);
    let trusted = Pairing::new(open(launch)?, key.public(), Role::Trusted)?;
    let broker = Pairing::on_host(launch, key.public(), Role::Broker)?;
    serve_dependant("voter", async move |ducts| {
        let mut switchboard = Multiplexer::default();
        let to_briefer = End::Answering(trusted, switchboard.add_line(BRIEFING_DUCT));
        let to_broker = End::Answering(broker, switchboard.add_line(BROKER_DUCT));
        spawn_vital(switchboard.operate(ducts));

        let mut briefer = to_briefer.open().await?;
        briefer.send(&()).await?;
        let (briefing, keyring): (StartConfig, Keyring) = briefer.receive().await?;
        let voter = Voter::new(key, keyring, &briefing.seat(), &briefing.roster, Memo::alone());
        let mut compartment = new(voter);
        to_broker.open().await?.serve(|call| answer(&mut compartment, call)).await
    })
}
