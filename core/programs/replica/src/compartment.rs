//! Runs a replica in its own compartment, connected to the trusted part by local channels.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, ensure};
use troika_control::messages::{Launch, OpenPlatform};
use troika_control::start_config::StartConfig;
use troika_platform::certificates::KeyAndChain;
use troika_platform::sealing::{self, Sealed};
use troika_platform::{CompartmentRole, Platform, PlatformError, SigningKey, random};
use troika_runtime::channels::{
    AUTHENTICATOR_CHANNEL, BROKER_CHANNEL, Callee, ChannelEnd, FIRST_COUNTERS_CHANNEL, Pairing,
    START_CONFIG_CHANNEL, TROXY_LOCAL_CHANNEL, serve_dependent,
};
use troika_runtime::links::{AttestationClient, Mesh};
use troika_runtime::{Mailbox, Multiplexer, Outlet, agent, listen, spawn_critical};
use troika_splitbft::{CompartmentKey, CompartmentSigner, ExecutionGate, SignatureCache};
use troika_wire::envelope::Credential;
use troika_wire::keyring::Keyring;
use troika_wire::{MacKey, PILLARS_MAX};

use crate::components::{ExecutionStage, ReplicaComponents};
use crate::splitbft;
use crate::stages::{self, ReplicaInbox, ReplicaSetup};

/// The start configuration, link certificate, owner's credential and, under SplitBFT, the keyring.
type StartMessage = (StartConfig, Vec<u8>, Credential, Option<Keyring>);

struct Compartment<E> {
    launch: Launch,
    components: ReplicaComponents<E>,
    secret: [u8; 32],
    /// A new secret is stored only once the node has joined a cluster and will have data to
    /// encrypt.
    unsaved_secret: Option<Sealed>,
    link_key: SigningKey,
    pairing: Arc<Pairing>,
}

pub fn serve<E: ExecutionStage>(
    launch: Launch,
    open: OpenPlatform,
    components: ReplicaComponents<E>,
) -> anyhow::Result<()> {
    ensure!(troika_allocator::allocate_for_openssl(), "cannot set OpenSSL's allocator");
    let (platform, link_key) = (open(&launch)?, SigningKey::generate()?);
    let (secret, unsaved_secret) = load_or_create_secret(&*platform, &launch)?;
    let pairing = Pairing::new(platform, link_key.public()?, CompartmentRole::Trusted)?;
    let compartment = Compartment { launch, components, secret, unsaved_secret, link_key, pairing };
    serve_dependent("multiplexer", move |channel_listener| compartment.run(channel_listener))
}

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

impl<E: ExecutionStage> Compartment<E> {
    async fn run(self, channel_listener: TcpListener) -> anyhow::Result<()> {
        let mut multiplexer = Multiplexer::default();
        let mut end = |channel| {
            ChannelEnd::Accepting(self.pairing.clone(), multiplexer.add_listener(channel))
        };
        let [config_endpoint, to_troxy, to_authenticator] =
            [START_CONFIG_CHANNEL, TROXY_LOCAL_CHANNEL, AUTHENTICATOR_CHANNEL].map(&mut end);
        let to_counters: Vec<ChannelEnd> =
            (FIRST_COUNTERS_CHANNEL..).take(PILLARS_MAX.into()).map(end).collect();
        let broker =
            Pairing::on_host(&self.launch, self.link_key.public()?, CompartmentRole::Broker)?;
        let to_broker = ChannelEnd::Accepting(broker, multiplexer.add_listener(BROKER_CHANNEL));
        spawn_critical(multiplexer.serve(channel_listener));

        // The trusted part owns the peer port and relays other replicas' connections to this
        // listener.
        let peers = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut config_channel = config_endpoint.open().await?;
        let voting_key = CompartmentKey::from_seed(&random()?);
        config_channel.send(&(peers.local_addr()?.port(), voting_key.public())).await?;
        let (start_config, certificate, owner, keyring): StartMessage =
            config_channel.receive().await?;
        if let Some(sealed) = self.unsaved_secret {
            agent::store(sealed);
            agent::sync_folders().context("cannot store the replica's key")?;
        }

        let (gate, attestation_requests) = AttestationClient::new();
        let own = KeyAndChain::for_link(&self.link_key, &certificate)?;
        let (outbox, mut multiplexer) = (Mailbox::default(), Multiplexer::default());
        let start = ReplicaSetup {
            start_config: &start_config,
            owner,
            dir: self.launch.dir,
            storage_key: start_config.storage_key(&MacKey::new(&self.secret)),
            mesh: Arc::new(Mesh::new(&start_config, &own, gate)?),
            multiplexer: &mut multiplexer,
            troxy: Outlet::to(&outbox, |message| message),
            authenticator: Callee::Remote(to_authenticator),
            on_first_pillar_thread: Some(Box::new(|inbox: ReplicaInbox| {
                spawn_critical(async move {
                    let deliver = |message| inbox.deliver(message);
                    let channel = to_troxy.open().await?;
                    channel.forward(outbox, inbox.gauges(), Vec::new(), deliver).await
                });
            })),
        };
        let (_, threads) = match keyring {
            None => {
                let counters = to_counters.into_iter().map(Callee::Remote);
                stages::start_hybster(counters, start, &self.components)
            }
            Some(keyring) => {
                let (context, keys) = (start_config.context(), &start_config.member_keys);
                let cache = SignatureCache::unshared();
                let signer = CompartmentSigner::new(voting_key, keyring, &context, keys, cache);
                splitbft::start(ExecutionGate::new(signer), to_broker, start, &self.components)
            }
        }?;
        // Never join the threads: the process must be able to exit while one is blocked on the
        // disk.
        std::mem::forget(threads);
        spawn_critical(multiplexer.serve(peers));
        attestation_requests.forward(config_channel).await
    }
}
