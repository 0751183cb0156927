//! The client-facing HTTPS server, which runs on Troxy's thread.

use std::net::TcpListener;
use std::sync::Arc;

use troika_admin::{AdminDriver, AgentRequestQueue};
use troika_api::ClientSettings;
use troika_attest::{Member, SharedKeystore};
use troika_gateway::AdminHandle;
use troika_https::{Port, Respond};
use troika_platform::certificates::{KeyAndChain, NODE_SERVER_NAME};
use troika_runtime::{Mailbox, spawn_critical};
use troika_troxy as troxy;

pub struct FrontendSetup {
    pub listener: TcpListener,
    pub etcd_listener: Option<TcpListener>,
    pub certificate: KeyAndChain,
    pub keystore: Arc<SharedKeystore>,
    pub clients: ClientSettings,
    /// A node has a Troxy stage once it has joined a cluster.
    pub troxy: Option<(Member, AgentRequestQueue, Mailbox<troxy::Input>)>,
}

/// Handles Troxy's replies and status updates.
pub type OutputHandler = Box<dyn FnMut(troxy::Output)>;

/// Spawns the tasks that serve clients.
pub type Frontend = fn(FrontendSetup) -> anyhow::Result<OutputHandler>;

pub fn https(setup: FrontendSetup) -> anyhow::Result<OutputHandler> {
    let FrontendSetup { listener, etcd_listener, certificate, keystore, clients, troxy } = setup;
    let started = troxy.map(|(member, agent_requests, troxy)| {
        let state = AdminHandle::start(&member, keystore.clone(), clients, troxy);
        (AdminDriver::start(member, keystore.clone(), state.clone(), agent_requests), state)
    });
    let (admin_service, state) = started.unzip();
    let hosts = state.as_ref().map(|state| state.certificates()).unwrap_or_default();
    hosts.set(NODE_SERVER_NAME, &keystore.lock().own_certificate()?)?;
    let gateway = state.map(|state| state.gateway()).unwrap_or_default();
    let tls = Some(troika_https::acceptor(&certificate, hosts.clone())?);
    let mut ports = vec![(listener, Port { tls, respond: gateway.clone() })];
    if let Some(listener) = etcd_listener {
        let tls = Some(troika_https::acceptor_for_certificates(&certificate, hosts)?);
        let respond = gateway.for_etcd(listener.local_addr()?.port());
        ports.push((listener, Port { tls, respond }));
    }
    spawn_critical(troika_https::serve_ports(ports, clients, gateway.budget()));
    Ok(Box::new(move |output| {
        if let Some(admin_service) = &admin_service {
            admin_service.handle_output(output);
        }
    }))
}
