//! A replica in a compartment of its own, which its trusted part reaches through ducts.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use troika_api::Role;
use troika_api::briefing::Briefing;
use troika_api::control::{Launch, Reply, Sealed};
use troika_platform::certificates::KeyAndChain;
use troika_platform::{Error, Open, Platform, SigningKey, random, sealing};
use troika_runtime::ducts::{
    BRIEFING_DUCT, Callee, End, FIRST_COUNTERS_DUCT, NOTARY_DUCT, Pairing, TROXY_DUCT,
};
use troika_runtime::links::{Gate, Mesh};
use troika_runtime::{Mailbox, Outlet, Switchboard, Thread, agent, listen, spawn_vital};
use troika_wire::{MacKey, PILLARS_MAX};

use crate::parts::{Execution, Parts};
use crate::stages::{self, Inbox, Start};

struct Compartment<E> {
    launch: Launch,
    parts: Parts<E>,
    secret: [u8; 32],
    /// A new secret is stored only once there is data for it.
    unstored: Option<Sealed>,
    link_key: SigningKey,
    pairing: Arc<Pairing>,
}

pub fn serve<E: Execution>(launch: Launch, open: Open, parts: Parts<E>) -> anyhow::Result<()> {
    let (platform, link_key) = (open(&launch)?, SigningKey::generate()?);
    let (secret, unstored) = lasting_secret(&*platform, &launch)?;
    let pairing = Pairing::new(platform, link_key.public()?, Role::Trusted)?;
    let ducts = listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = ducts.local_addr()?.port();
    let compartment = Compartment { launch, parts, secret, unstored, link_key, pairing };
    let _thread = Thread::spawn("switchboard", move || compartment.run(ducts))?;
    agent::obey(Reply::Listening { port }, |_, asker| {
        asker.reply(Err(anyhow!("a replica takes no requests")))
    })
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
        let mut switchboard = Switchboard::default();
        let mut end = |channel| End::Answering(self.pairing.clone(), switchboard.add_line(channel));
        let [to_briefer, to_troxy, to_notary] =
            [BRIEFING_DUCT, TROXY_DUCT, NOTARY_DUCT].map(&mut end);
        let to_counters: Vec<End> =
            (FIRST_COUNTERS_DUCT..).take(PILLARS_MAX.into()).map(end).collect();
        spawn_vital(switchboard.operate(ducts));

        // The trusted part has the peer port, and relays the replica's calls to this one.
        let peers = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut briefer = to_briefer.open().await?;
        briefer.send(&peers.local_addr()?.port()).await?;
        let (briefing, certificate): (Briefing, Vec<u8>) = briefer.receive().await?;
        if let Some(sealed) = self.unstored {
            agent::store(sealed);
            agent::sync_folders().context("cannot store the replica's key")?;
        }

        let (gate, inquiries) = Gate::new();
        let own = KeyAndChain::of_link(&self.link_key, &certificate)?;
        let (outbox, mut switchboard) = (Mailbox::default(), Switchboard::default());
        let pillars = usize::from(briefing.settings.pillars);
        let start = Start {
            briefing: &briefing,
            dir: self.launch.dir,
            storage_key: briefing.storage_key(&MacKey::new(&self.secret)),
            mesh: Arc::new(Mesh::new(&briefing, &own, gate)?),
            switchboard: &mut switchboard,
            troxy: Outlet::to(&outbox, |message| message),
            counters: to_counters.into_iter().take(pillars).map(Callee::Beyond).collect(),
            keys: None,
            notary: Callee::Beyond(to_notary),
            beside_first_pillar: Box::new(|inbox: Inbox| {
                spawn_vital(async move {
                    let deliver = |message| inbox.deliver(message);
                    to_troxy.open().await?.carry(outbox, inbox.gauges(), Vec::new(), deliver).await
                });
            }),
        };
        let (_, threads) = stages::start(start, &self.parts)?;
        // They end with the process, which must not wait for one that is stuck on the disk.
        std::mem::forget(threads);
        spawn_vital(switchboard.operate(peers));
        inquiries
            .answer(async |inquiry| {
                briefer.send(&inquiry).await?;
                briefer.receive().await
            })
            .await
    }
}
