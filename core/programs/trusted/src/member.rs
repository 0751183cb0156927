//! The trusted threads of a node that has joined a cluster.

use std::time::Duration;

use troika_admin::{AgentRequestQueue, Gossip};
use troika_attest::Member;
use troika_control::start_config::StartConfig;
use troika_runtime::links::{Links, Mesh, TROXY_CHANNEL};
use troika_runtime::{Mailbox, Multiplexer, Outlet, Thread, drive, spawn_critical};
use troika_trinx::Trinx;
use troika_troxy::{Credentials, Input, Output, RequestAuthenticator, Troxy};
use troika_wire::bundle::UnixMs;
use troika_wire::counters::{CounterRequest, CounterResponse};

use crate::control::TrustedProgram;
use crate::frontend::FrontendSetup;
use crate::replica::RequestHandler;
use crate::{AttachContext, AttachedReplica, ReplicaHandle, TrustedComponents};

const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

/// Must be called only once per incarnation, because the trusted counters start at zero.
pub fn start(
    program: &TrustedProgram,
    member: Member,
    agent_requests: AgentRequestQueue,
    setup: FrontendSetup,
    replica: &mut impl ReplicaHandle,
) -> anyhow::Result<()> {
    let TrustedProgram { launch, keystore, link_key, .. } = program;
    let TrustedComponents { frontend, clock, .. } = program.components;
    let (key, member_keys) = (member.secrets.cluster_key(), member.member_keys.clone());
    let start_config = StartConfig {
        cluster: member.cluster,
        member_keys: member_keys.clone(),
        me: member.node,
        incarnation: keystore.lock().evidence().identity.incarnation,
        settings: member.term.settings,
    };
    let context = start_config.context();
    let certificate = keystore.lock().certify_link(link_key.public()?)?;
    let (mesh, attestation_requests) = Mesh::new(&start_config, link_key, &certificate)?;

    let counters = |pillar| -> RequestHandler<Vec<CounterRequest>, Vec<CounterResponse>> {
        let mut trinx = Trinx::new(&key, &member_keys, &context, pillar);
        Box::new(move |calls| calls.iter().map(|call| trinx.handle_request(call)).collect())
    };
    let authenticator = RequestAuthenticator::new(&key, context.protocol);
    let (inbox, mut multiplexer) = (Mailbox::default(), Multiplexer::default());
    let AttachedReplica { deliver, gauges, on_troxy_thread } = replica.attach(AttachContext {
        launch,
        keystore,
        start_config: &start_config,
        owner: Credentials::new(member.secrets.token_key(), member.secrets.owner_token).owner(),
        mesh: mesh.clone(),
        multiplexer: &mut multiplexer,
        troxy: Outlet::to(&inbox, Input::Replica),
        counters: (0..context.settings.pillars).map(counters).collect(),
        authenticator: Box::new(move |call| authenticator.handle_request(call)),
    })?;

    let mut troxy = Troxy::new(&context, &member_keys, &key, keystore.lock().node_key());
    let listener = multiplexer.add_listener(TROXY_CHANNEL);
    let setup = FrontendSetup { troxy: Some((member, agent_requests, inbox.clone())), ..setup };
    let gossip = Gossip::new(keystore.clone());
    let troxy_gossip = gossip.clone();
    let run_troxy = move || async move {
        on_troxy_thread();
        spawn_critical(read_clock(clock, inbox.clone()));
        let mut to_clients = frontend(setup)?;
        drive(&mut troxy, inbox, Links::open(&mesh, listener), gauges, Vec::new(), |output| {
            match output {
                Output::Replica(message) => deliver(message),
                for_clients => {
                    troxy_gossip.handle_output(&for_clients);
                    to_clients(for_clients)
                }
            }
            None
        })
        .await
    };
    Thread::spawn("troxy", run_troxy)?.detach();

    let (keystore, peer) = (keystore.clone(), program.peer.try_clone()?);
    let serve_peers = move || {
        let handle = async move |request| Ok(keystore.lock().handle_request(request));
        spawn_critical(attestation_requests.serve(handle));
        gossip.start(&mut multiplexer);
        multiplexer.serve_public(peer)
    };
    Thread::spawn("multiplexer", serve_peers)?.detach();
    Ok(())
}

async fn read_clock(clock: fn() -> UnixMs, troxy: Mailbox<Input>) -> anyhow::Result<()> {
    loop {
        troxy.post(Input::Clock(clock()));
        troxy.gauge().notify();
        tokio::time::sleep(CLOCK_INTERVAL).await;
    }
}
