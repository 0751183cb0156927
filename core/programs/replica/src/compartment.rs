//! Runs a replica in its own compartment, connected to the trusted part by local channels.

use anyhow::{Context, ensure};
use troika_control::messages::{Launch, OpenPlatform};
use troika_control::start_config::StartConfig;
use troika_dependent::{listen_on_loopback, start_mesh};
use troika_platform::sealing::{self, Sealed};
use troika_platform::{CompartmentRole, Platform, PlatformError, SigningKey, random};
use troika_runtime::channels::{
    AUTHENTICATOR_CHANNEL, BROKER_CHANNEL, ChannelEnd, FIRST_COUNTERS_CHANNEL, Pairing,
    TROXY_LOCAL_CHANNEL,
};
use troika_runtime::{Mailbox, Multiplexer, Outlet, agent, spawn_critical};
use troika_splitbft::{CompartmentKey, CompartmentSigner, ExecutionGate, SignatureCache};
use troika_wire::envelope::Credential;
use troika_wire::keyring::Keyring;
use troika_wire::{MacKey, PILLARS_MAX};

use crate::stages::{self, NewExecutor, ReplicaInbox, ReplicaSetup};
use crate::{Callee, splitbft};

/// The start configuration, link certificate, owner's credential and, under SplitBFT, the keyring.
type StartMessage = (StartConfig, Vec<u8>, Credential, Option<Keyring>);

pub fn serve(launch: Launch, open: OpenPlatform, new_executor: NewExecutor) -> anyhow::Result<()> {
    ensure!(troika_allocator::allocate_for_openssl(), "cannot set OpenSSL's allocator");
    let (platform, link_key) = (open(&launch)?, SigningKey::generate()?);
    let (secret, unsaved_secret) = load_or_create_secret(&*platform, &launch)?;
    let trusted = Pairing::new(platform, link_key.public()?, CompartmentRole::Trusted)?;
    let broker = Pairing::on_host(&launch, link_key.public()?, CompartmentRole::Broker)?;

    let mut channels = Multiplexer::default();
    let to_broker = ChannelEnd::Accepting(broker, channels.add_listener(BROKER_CHANNEL));
    let mut end = |channel| ChannelEnd::Accepting(trusted.clone(), channels.add_listener(channel));
    let (to_troxy, to_authenticator) = (end(TROXY_LOCAL_CHANNEL), end(AUTHENTICATOR_CHANNEL));
    let to_counters: Vec<_> =
        (FIRST_COUNTERS_CHANNEL..).take(PILLARS_MAX.into()).map(end).collect();

    troika_dependent::serve(
        "multiplexer",
        trusted,
        channels,
        move |mut config_channel| async move {
            // The trusted part owns the peer port and relays other replicas' connections to this
            // listener.
            let (peers, peer_port) = listen_on_loopback()?;
            let voting_key = CompartmentKey::from_seed(&random()?);
            config_channel.send(&(peer_port, voting_key.public())).await?;
            let (start_config, certificate, owner, keyring): StartMessage =
                config_channel.receive().await?;
            // A new secret is stored only now that the node has joined a cluster and will have
            // data to encrypt.
            if let Some(sealed) = unsaved_secret {
                agent::store(sealed);
                agent::sync_folders().context("cannot store the replica's key")?;
            }

            let (outbox, mut multiplexer) = (Mailbox::default(), Multiplexer::default());
            let setup = ReplicaSetup {
                start_config: &start_config,
                new_executor,
                owner,
                dir: launch.dir,
                storage_key: start_config.storage_key(&MacKey::new(&secret)),
                mesh: start_mesh(&start_config, &link_key, &certificate, config_channel)?,
                multiplexer: &mut multiplexer,
                troxy: Outlet::to(&outbox, |message| message),
                authenticator: Callee::Remote(to_authenticator),
                on_first_pillar_thread: Some(Box::new(|inbox: ReplicaInbox| {
                    let (wakes, deliver) = (inbox.gauges(), move |message| inbox.deliver(message));
                    spawn_critical(to_troxy.forward(outbox, Some, wakes, Vec::new(), deliver));
                })),
            };
            match keyring {
                None => stages::start_hybster(to_counters.into_iter().map(Callee::Remote), setup)?,
                Some(keyring) => {
                    let (context, keys) = (start_config.context(), &start_config.member_keys);
                    let cache = SignatureCache::unshared();
                    let signer = CompartmentSigner::new(voting_key, keyring, &context, keys, cache);
                    splitbft::start(ExecutionGate::new(signer), to_broker, setup)?
                }
            };
            multiplexer.serve(peers).await
        },
    )
}

/// Also returns a new secret in sealed form.
fn load_or_create_secret(
    platform: &dyn Platform,
    launch: &Launch,
) -> anyhow::Result<([u8; 32], Option<Sealed>)> {
    match launch.sealed.as_ref().map(|sealed| sealing::unseal(platform, sealed)) {
        None | Some(Err(PlatformError::SealedElsewhere)) => {
            let secret = random()?;
            Ok((secret, Some(sealing::seal(platform, &secret)?)))
        }
        Some(unsealed) => Ok((unsealed?, None)),
    }
}
