//! A replica in a compartment of its own, which its trusted part reaches through ducts.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, ensure};
use troika_control::messages::{Launch, OpenPlatform};
use troika_control::start_config::StartConfig;
use troika_platform::certificates::KeyAndChain;
use troika_platform::sealing::{self, Sealed};
use troika_platform::{Error, Platform, Role, SigningKey, random};
use troika_runtime::channels::{
    BRIEFING_DUCT, BROKER_DUCT, Callee, End, FIRST_COUNTERS_DUCT, NOTARY_DUCT, Pairing, TROXY_DUCT,
    serve_dependant,
};
use troika_runtime::links::{Gate, Mesh};
use troika_runtime::{Mailbox, Multiplexer, Outlet, agent, listen, spawn_vital};
use troika_splitbft::{Memo, SecretKey, Voter};
use troika_wire::envelope::Credential;
use troika_wire::keyring::Keyring;
use troika_wire::{MacKey, PILLARS_MAX};

use crate::gated;
use crate::parts::{Execution, Parts};
use crate::stages::{self, Inbox, Start};

/// With its link certificate, the owner's credential, and under SplitBFT the compartments' keys.
type Briefed = (StartConfig, Vec<u8>, Credential, Option<Keyring>);

struct Compartment<E> {
    launch: Launch,
    parts: Parts<E>,
    secret: [u8; 32],
    /// A new secret is stored only once there is data for it.
    unstored: Option<Sealed>,
    link_key: SigningKey,
    pairing: Arc<Pairing>,
}

pub fn serve<E: Execution>(
    launch: Launch,
    open: OpenPlatform,
    parts: Parts<E>,
) -> anyhow::Result<()> {
    ensure!(troika_allocator::allocate_for_openssl(), "OpenSSL's allocator cannot be set");
    let (platform, link_key) = (open(&launch)?, SigningKey::generate()?);
    let (secret, unstored) = lasting_secret(&*platform, &launch)?;
    let pairing = Pairing::new(platform, link_key.public()?, Role::Trusted)?;
    let compartment = Compartment { launch, parts, secret, unstored, link_key, pairing };
    serve_dependant("switchboard", move |ducts| compartment.run(ducts))
}

fn lasting_secret(
    platform: &dyn Platform,
    launch: &Launch,
) -> anyhow::Result<([u8; 32], Option<Sealed>)> {
    match launch.sealed.as_ref().map(|sealed| sealing::unseal(platform, sealed)) {
        None | Some(Err(Error::SealedElsewhere)) => {
            let secret = random()?;
            Ok((secret, Some(sealing::seal(platform, &secret)?)))
        }
        Some(unsealed) => Ok((unsealed?, None)),
    }
}

impl<E: Execution> Compartment<E> {
    async fn run(self, ducts: TcpListener) -> anyhow::Result<()> {
        let mut switchboard = Multiplexer::default();
        let mut end = |channel| End::Answering(self.pairing.clone(), switchboard.add_line(channel));
        let [to_briefer, to_troxy, to_notary] =
            [BRIEFING_DUCT, TROXY_DUCT, NOTARY_DUCT].map(&mut end);
        let to_counters: Vec<End> =
            (FIRST_COUNTERS_DUCT..).take(PILLARS_MAX.into()).map(end).collect();
        let broker = Pairing::on_host(&self.launch, self.link_key.public()?, Role::Broker)?;
        let to_broker = End::Answering(broker, switchboard.add_line(BROKER_DUCT));
        spawn_vital(switchboard.operate(ducts));

        // The trusted part has the peer port, and relays the replica's calls to this one.
        let peers = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut briefer = to_briefer.open().await?;
        let voting_key = SecretKey::from_seed(&random()?);
        briefer.send(&(peers.local_addr()?.port(), voting_key.public())).await?;
        let (briefing, certificate, owner, keyring): Briefed = briefer.receive().await?;
        if let Some(sealed) = self.unstored {
            agent::store(sealed);
            agent::sync_folders().context("cannot store the replica's key")?;
        }

        let (gate, inquiries) = Gate::new();
        let own = KeyAndChain::of_link(&self.link_key, &certificate)?;
        let (outbox, mut switchboard) = (Mailbox::default(), Multiplexer::default());
        let start = Start {
            briefing: &briefing,
            owner,
            dir: self.launch.dir,
            storage_key: briefing.storage_key(&MacKey::new(&self.secret)),
            mesh: Arc::new(Mesh::new(&briefing, &own, gate)?),
            switchboard: &mut switchboard,
            troxy: Outlet::to(&outbox, |message| message),
            notary: Callee::Beyond(to_notary),
            beside_first_pillar: Some(Box::new(|inbox: Inbox| {
                spawn_vital(async move {
                    let deliver = |message| inbox.deliver(message);
                    to_troxy.open().await?.carry(outbox, inbox.gauges(), Vec::new(), deliver).await
                });
            })),
        };
        let (_, threads) = match keyring {
            None => stages::start_hybster(
                to_counters.into_iter().map(Callee::Beyond),
                start,
                &self.parts,
            ),
            Some(keyring) => {
                let StartConfig { roster, .. } = &briefing;
                let voter =
                    Voter::new(voting_key, keyring, &briefing.seat(), roster, Memo::alone());
                gated::start(troika_splitbft::Gate::new(voter), to_broker, start, &self.parts)
            }
        }?;
        // They end with the process, which must not wait for one that is stuck on the disk.
        std::mem::forget(threads);
        spawn_vital(switchboard.operate(peers));
        inquiries.pass_on(briefer).await
    }
}
