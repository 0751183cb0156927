//! The main thread, which handles the agent's requests and starts the other threads.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use troika_admin::{AgentRequestSender, Gossip, unsealing};
use troika_api::{Blob, EventKind, NodeInfo, Release};
use troika_attest::{Keystore, KeystoreOptions, SharedKeystore};
use troika_control::messages::{AgentRequest, CompartmentReply, Launch};
use troika_platform::SigningKey;
use troika_runtime::agent::Responder;
use troika_runtime::{Multiplexer, Thread, agent, listen};

use crate::frontend::FrontendSetup;
use crate::{ReplicaHandle, StartupContext, TrustedComponents, member};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct TrustedProgram {
    pub components: TrustedComponents,
    pub launch: Launch,
    pub keystore: Arc<SharedKeystore>,
    pub link_key: SigningKey,
    pub peer: TcpListener,
    https: TcpListener,
    etcd: Option<TcpListener>,
}

/// The thread of a node that is in no cluster, or the admin service's request queue of a member.
type Running = (Option<Thread>, Option<AgentRequestSender>);

/// A program that uses OpenSSL before calling [`serve_with`] must call this first.
pub fn meter_openssl() -> anyhow::Result<()> {
    ensure!(troika_allocator::allocate_for_openssl(), "cannot set OpenSSL's allocator");
    Ok(())
}

/// Returns only if the launch fails.
pub fn serve_with<R: ReplicaHandle>(
    launch: Launch,
    components: TrustedComponents,
    connect_replica: impl FnOnce(StartupContext) -> anyhow::Result<R>,
) -> anyhow::Result<()> {
    meter_openssl()?;
    ensure!(troika_allocator::emergency::refill(), "there is not enough memory to start");
    let (platform, link_key) = ((components.platform)(&launch)?, SigningKey::generate()?);
    let mut replica = connect_replica(StartupContext {
        launch: &launch,
        platform: platform.clone(),
        link_key: link_key.public()?,
        protocol: Keystore::sealed_protocol(&*platform, launch.sealed.as_ref())?,
    })?;
    let options = KeystoreOptions {
        replica: replica.compartments(),
        sealed: launch.sealed.as_ref(),
        administrator: launch.administrator,
        new_incarnation: &mut |salt| replica.incarnation(salt),
        release: Release { version: VERSION.to_owned(), level: components.level },
        link_key: link_key.public()?,
        address_overrides: launch.detours.clone(),
    };
    let store = Keystore::open(platform, components.verifier.clone(), options)?;
    if store.is_sealed_elsewhere {
        tracing::warn!(
            "this node's keys were sealed on another machine, so it starts blank. Move it back, or add it to the cluster again with `troika cluster replace`"
        );
    }
    let keystore = Arc::new(SharedKeystore::new(store, agent::store));
    let (https, peer) = (listen(launch.https)?, listen(launch.peer)?);
    let etcd = launch.etcd.map(listen).transpose()?;
    keystore.store_changes()?;
    agent::record_event(EventKind::Started { version: VERSION.to_owned() });

    let program = TrustedProgram { components, launch, keystore, link_key, peer, https, etcd };
    let mut running = program.start_threads(&mut replica)?;
    let handle = |request, responder: Responder| match (request, &running.1) {
        (AgentRequest::Describe, _) => responder.reply(program.describe()),
        (AgentRequest::Claim(administrator), _) => {
            let claimed = program.keystore.update(|store| store.claim(administrator));
            responder.reply(claimed.map_err(Into::into).and_then(|()| program.describe()));
        }
        (AgentRequest::Collateral(delivery), _) => {
            let alarm = program.keystore.lock().update_collateral(delivery);
            responder.reply(Ok(CompartmentReply::Collateral { alarm }));
        }
        (request, Some(admin_service)) => admin_service.send(request, responder),
        (AgentRequest::SealedCommand(command, secret), None) => {
            let reply = unsealing::handle_non_member_command(&program.keystore, &command, secret);
            let protocol =
                program.keystore.lock().member().map(|member| member.member_keys.protocol());
            if protocol.is_some_and(|protocol| !replica.can_run(protocol)) {
                responder.reply(reply);
                std::thread::sleep(agent::RESTART_DELAY);
                agent::restart()
            }
            if protocol.is_some() {
                drop(running.0.take());
                running = program.start_threads(&mut replica).unwrap_or_else(|error| {
                    tracing::error!("{error:#}");
                    agent::restart()
                });
            }
            responder.reply(reply);
        }
        (_, None) => responder.reply(Err(anyhow!("this node is not a member of a cluster"))),
    };
    agent::serve_requests(program.describe()?, handle)
}

impl TrustedProgram {
    fn describe(&self) -> anyhow::Result<CompartmentReply> {
        let store = self.keystore.lock();
        let port =
            |socket: &TcpListener| socket.local_addr().context("cannot read a listener's address");
        Ok(CompartmentReply::Node(Box::new(NodeInfo {
            membership: store.membership_state(),
            evidence: store.evidence().clone(),
            history: store.membership().map(|membership| Blob::encode(&membership.history)),
            cluster: store.membership().map(|membership| membership.history.cluster()),
            https_port: port(&self.https)?.port(),
            etcd_port: self.launch.etcd.map(|address| address.port()),
            peer_port: port(&self.peer)?.port(),
        })))
    }

    /// The process exits when the node leaves a term, so stages start only once per incarnation.
    fn start_threads(&self, replica: &mut impl ReplicaHandle) -> anyhow::Result<Running> {
        let certificate = self.keystore.lock().https_certificate()?;
        let (listener, keystore) = (self.https.try_clone()?, self.keystore.clone());
        let clients = self.launch.clients;
        let etcd_listener = self.etcd.as_ref().map(TcpListener::try_clone).transpose()?;
        let setup =
            FrontendSetup { listener, etcd_listener, certificate, keystore, clients, troxy: None };
        let (mode, member) = (self.launch.mode, self.keystore.lock().member());
        if let Some(member) = member {
            tracing::info!(node = %member.node, term = member.term.number, %mode, "starting");
            let (queue, agent_requests) = AgentRequestSender::new();
            member::start(self, member, agent_requests, setup, replica)?;
            return Ok((None, Some(queue)));
        }
        let state = self.keystore.lock().membership_state();
        tracing::info!(%mode, ?state, "this node is not a member of a cluster");
        let (frontend, peer) = (self.components.frontend, self.peer.try_clone()?);
        let gossip = Gossip::new(self.keystore.clone());
        let waiting = Thread::spawn("waiting", move || async move {
            let (_listener, mut multiplexer) = (frontend(setup)?, Multiplexer::default());
            gossip.start(&mut multiplexer);
            multiplexer.serve_public(peer).await
        })?;
        Ok((Some(waiting), None))
    }
}
