//! The programs for SplitBFT's Preparation and Confirmation, the compartments that sign PBFT's
//! votes. Each generates a key, receives its configuration from the trusted part, and then only
//! answers its broker. Neither uses files, peers or a clock. Each kind may be faulty on up to f
//! nodes. This file has all of both programs.

use std::process::ExitCode;

use serde::de::DeserializeOwned;
use troika_control::messages::{Launch, OpenPlatform};
use troika_control::start_config::StartConfig;
use troika_platform::{CompartmentRole, random};
use troika_runtime::channels::{BROKER_CHANNEL, ChannelEnd, Pairing};
use troika_runtime::{Multiplexer, agent};
use troika_splitbft::{
    CompartmentKey, CompartmentResponse, CompartmentSigner, Confirmation, Preparation,
    SignatureCache,
};
use troika_wire::keyring::Keyring;

pub fn preparation_main() -> ExitCode {
    agent::run(&[CompartmentRole::Preparation], |launch| {
        serve_preparation(launch, Launch::open_platform)
    })
}

pub fn confirmation_main() -> ExitCode {
    agent::run(&[CompartmentRole::Confirmation], |launch| {
        serve_confirmation(launch, Launch::open_platform)
    })
}

pub fn serve_preparation(launch: Launch, open: OpenPlatform) -> anyhow::Result<()> {
    serve(&launch, open, Preparation::new, Preparation::handle)
}

pub fn serve_confirmation(launch: Launch, open: OpenPlatform) -> anyhow::Result<()> {
    serve(&launch, open, Confirmation::new, Confirmation::handle)
}

fn serve<C: 'static, Call: DeserializeOwned + 'static>(
    launch: &Launch,
    open: OpenPlatform,
    new: fn(CompartmentSigner) -> C,
    handle: fn(&mut C, Call) -> CompartmentResponse,
) -> anyhow::Result<()> {
    let key = CompartmentKey::from_seed(&random()?);
    let trusted = Pairing::new(open(launch)?, key.public(), CompartmentRole::Trusted)?;
    let broker = Pairing::on_host(launch, key.public(), CompartmentRole::Broker)?;
    let mut multiplexer = Multiplexer::default();
    let to_broker = ChannelEnd::Accepting(broker, multiplexer.add_listener(BROKER_CHANNEL));
    troika_dependent::serve("voter", trusted, multiplexer, move |mut config_channel| async move {
        config_channel.send(&()).await?;
        let (start_config, keyring): (StartConfig, Keyring) = config_channel.receive().await?;
        let (context, cache) = (start_config.context(), SignatureCache::unshared());
        let signer =
            CompartmentSigner::new(key, keyring, &context, &start_config.member_keys, cache);
        let mut compartment = new(signer);
        to_broker.open().await?.serve(|call| handle(&mut compartment, call)).await
    })
}
