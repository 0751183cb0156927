//! The main thread: it obeys the agent, and starts the other threads.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use troika_admin::{Counter, Gossip, unsealing};
use troika_api::{Blob, EventKind, NodeInfo, Release};
use troika_attest::{Beginning, Keystore, SharedKeystore};
use troika_control::messages::{Launch, Reply, Request};
use troika_platform::SigningKey;
use troika_runtime::{Multiplexer, Thread, agent, listen};

use crate::front::Door;
use crate::{Outset, Parts, Replica, member};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Program {
    pub parts: Parts,
    pub launch: Launch,
    pub keeper: Arc<SharedKeystore>,
    pub link_key: SigningKey,
    pub peer: TcpListener,
    https: TcpListener,
}

/// A member has an office to take its errands.
type Running = (Vec<Thread>, Option<Counter>);

/// A program that uses OpenSSL before it serves must call this first.
pub fn meter_openssl() -> anyhow::Result<()> {
    ensure!(troika_allocator::allocate_for_openssl(), "OpenSSL's memory cannot be metered");
    Ok(())
}

/// Returns only if the launch fails.
pub fn serve_with<R: Replica>(
    launch: Launch,
    parts: Parts,
    reach_replica: impl FnOnce(Outset) -> anyhow::Result<R>,
) -> anyhow::Result<()> {
    meter_openssl()?;
    ensure!(troika_allocator::emergency::refill(), "there is too little memory");
    let (platform, link_key) = ((parts.platform)(&launch)?, SigningKey::generate()?);
    let mut replica = reach_replica(Outset {
        launch: &launch,
        platform: platform.clone(),
        link_key: link_key.public()?,
        protocol: Keystore::sealed_protocol(&*platform, launch.sealed.as_ref())?,
    })?;
    let beginning = Beginning {
        replica: replica.siblings(),
        sealed: launch.sealed.as_ref(),
        administrator: launch.administrator,
        name_start: &mut |salt| replica.incarnation(salt),
        release: Release { version: VERSION.to_owned(), level: parts.level },
        link_key: link_key.public()?,
        detours: launch.detours.clone(),
    };
    let vault = Keystore::open(platform, parts.verifier.clone(), beginning)?;
    if vault.is_displaced {
        tracing::warn!(
            "this node's keys were sealed on another machine, so it starts blank. Move it back, or have `troika cluster replace` take it in"
        );
    }
    let keeper = Arc::new(SharedKeystore::new(vault, agent::store));
    let (https, peer) = (listen(launch.https)?, listen(launch.peer)?);
    keeper.store_changes()?;
    agent::record(EventKind::Started { version: VERSION.to_owned() });

    let program = Program { parts, launch, keeper, link_key, peer, https };
    let mut running = program.start_threads(&mut replica)?;
    agent::obey(program.describe()?, |request, asker| match (request, &running.1) {
        (Request::Describe, _) => asker.reply(program.describe()),
        (Request::Claim(administrator), _) => {
            let claimed = program.keeper.change(|vault| vault.claim(administrator));
            asker.reply(claimed.map_err(Into::into).and_then(|()| program.describe()));
        }
        (Request::Collateral(delivery), _) => {
            let alarm = program.keeper.vault().take_collateral(delivery);
            asker.reply(Ok(Reply::Collateral { alarm }));
        }
        (request, Some(office)) => office.hand_in(request, asker),
        (Request::SealedCommand(letter, secret), None) => {
            let reply = unsealing::answer(&program.keeper, &letter, secret);
            let protocol = program.keeper.vault().member().map(|member| member.roster.protocol());
            if protocol.is_some_and(|protocol| !replica.can_run(protocol)) {
                asker.reply(reply);
                std::thread::sleep(agent::LAST_WORDS);
                agent::restart()
            }
            if protocol.is_some() {
                running.0.clear();
                running = program.start_threads(&mut replica).unwrap_or_else(|error| {
                    tracing::error!("{error:#}");
                    agent::restart()
                });
            }
            asker.reply(reply);
        }
        (_, None) => asker.reply(Err(anyhow!("this node is no member of a cluster"))),
    })
}

impl Program {
    fn describe(&self) -> anyhow::Result<Reply> {
        let vault = self.keeper.vault();
        let port = |listener: &TcpListener| listener.local_addr().context("a port is closed");
        Ok(Reply::Node(Box::new(NodeInfo {
            standing: vault.standing(),
            evidence: vault.evidence().clone(),
            lineage: vault.enrolment().map(|enrolment| Blob::of(&enrolment.lineage)),
            cluster: vault.enrolment().map(|enrolment| enrolment.lineage.cluster()),
            https_port: port(&self.https)?.port(),
            peer_port: port(&self.peer)?.port(),
        })))
    }

    /// A node that leaves a term ends, so the stages are started once in an incarnation.
    fn start_threads(&self, replica: &mut impl Replica) -> anyhow::Result<Running> {
        let certificate = self.keeper.vault().https_certificate()?;
        let (listener, keeper) = (self.https.try_clone()?, self.keeper.clone());
        let door =
            Door { listener, certificate, keeper, clients: self.launch.clients, troxy: None };
        let (mode, member) = (self.launch.mode, self.keeper.vault().member());
        if let Some(member) = member {
            tracing::info!(node = %member.node, term = member.term.number, %mode, "starting");
            let (counter, errands) = Counter::new();
            return Ok((member::start(self, (member, errands), door, replica)?, Some(counter)));
        }
        let standing = self.keeper.vault().standing();
        tracing::info!(%mode, ?standing, "this node is no member of a cluster");
        let (front, peer) = (self.parts.front, self.peer.try_clone()?);
        let news = Gossip::new(self.keeper.clone());
        let waiting = Thread::spawn("waiting", move || async move {
            let (_listener, mut switchboard) = (front(door)?, Multiplexer::default());
            news.spread(&mut switchboard);
            switchboard.operate_in_public(peer).await
        })?;
        Ok((vec![waiting], None))
    }
}
