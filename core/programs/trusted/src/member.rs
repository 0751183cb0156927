//! The trusted threads of a node that has joined a cluster.

use std::sync::Arc;
use std::time::Duration;

use troika_admin::{AgentRequestQueue, Gossip};
use troika_attest::Member;
use troika_control::start_config::StartConfig;
use troika_platform::certificates::KeyAndChain;
use troika_runtime::links::{AttestationClient, Links, Mesh, TROXY_CHANNEL};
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
) -> anyhow::Result<Vec<Thread>> {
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
    let (context, (gate, attestation_requests)) =
        (start_config.context(), AttestationClient::new());
    let own = KeyAndChain::for_link(link_key, &keystore.lock().certify_link(link_key.public()?)?)?;
    let mesh = Arc::new(Mesh::new(&start_config, &own, gate.clone())?);

    let counters = |pillar| -> RequestHandler<Vec<CounterRequest>, Vec<CounterResponse>> {
        let mut trinx = Trinx::new(&key, &member_keys, &context, pillar);
        Box::new(move |calls| calls.iter().map(|call| trinx.handle_request(call)).collect())
    };
    let authenticator = RequestAuthenticator::new(&key, context.protocol);
    let (inbox, mut multiplexer) = (Mailbox::default(), Multiplexer::default());
    let AttachedReplica { deliver, gauges, on_troxy_thread, mut threads } =
        replica.attach(AttachContext {
            launch,
            keystore,
            start_config: &start_config,
            owner: Credentials::new(member.secrets.token_key(), member.secrets.owner_token).owner(),
            gate,
            mesh: mesh.clone(),
            multiplexer: &mut multiplexer,
            troxy: Outlet::to(&inbox, Input::Replica),
            counters: (0..context.settings.pillars).map(counters).collect(),
            authenticator: Box::new(move |call| authenticator.handle_request(call)),
        })?;

    let troxy = Troxy::new(&context, &member_keys, &key, keystore.lock().node_key());
    let line = multiplexer.add_listener(TROXY_CHANNEL);
    let setup = FrontendSetup { troxy: Some((member, agent_requests, inbox.clone())), ..setup };
    let gossip = Gossip::new(keystore.clone());
    let troxy_gossip = gossip.clone();
    threads.push(Thread::spawn("troxy", move || async move {
        on_troxy_thread();
        spawn_critical(read_clock(clock, inbox.clone()));
        let mut to_clients = frontend(setup)?;
        drive(troxy, inbox, Links::open(&mesh, line), gauges, Vec::new(), |output| {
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
    })?);

    let (keystore, peer) = (keystore.clone(), program.peer.try_clone()?);
    threads.push(Thread::spawn("multiplexer", move || {
        let handle = async move |request| Ok(keystore.lock().handle_request(request));
        spawn_critical(attestation_requests.serve(handle));
        gossip.start(&mut multiplexer);
        multiplexer.serve_public(peer)
    })?);
    Ok(threads)
}

async fn read_clock(clock: fn() -> UnixMs, troxy: Mailbox<Input>) -> anyhow::Result<()> {
    loop {
        troxy.post(Input::Clock(clock()));
        troxy.gauge().notify();
        tokio::time::sleep(CLOCK_INTERVAL).await;
    }
}
