//! What faces the clients, on Troxy's thread.

use std::net::TcpListener;
use std::sync::Arc;

use troika_admin::{AdminService, Errands};
use troika_api::Clients;
use troika_attest::{Member, SharedKeystore};
use troika_gateway::{Gateway, GatewayState};
use troika_platform::certificates::{KeyAndChain, NODE_SERVER_NAME};
use troika_runtime::{Mailbox, spawn_vital};
use troika_troxy as troxy;

pub struct Door {
    pub listener: TcpListener,
    pub certificate: KeyAndChain,
    pub keeper: Arc<SharedKeystore>,
    pub clients: Clients,
    /// A node has a Troxy stage once it has joined a cluster.
    pub troxy: Option<(Member, Errands, Mailbox<troxy::Input>)>,
}

/// Takes Troxy's answers and status.
pub type Listener = Box<dyn FnMut(troxy::Output)>;

/// Spawns the tasks that serve a [`Door`].
pub type Front = fn(Door) -> anyhow::Result<Listener>;

pub fn https(
    Door { listener, certificate, keeper, clients, troxy }: Door,
) -> anyhow::Result<Listener> {
    let office = troxy.map(|(member, errands, troxy)| {
        let standing = GatewayState::begin(&member, keeper.clone(), clients, troxy);
        AdminService::open(member, keeper.clone(), standing, errands)
    });
    let standing = office.as_ref().map(|office| office.standing.clone());
    let hosts = standing.as_ref().map(|standing| standing.certificates()).unwrap_or_default();
    hosts.set(NODE_SERVER_NAME, &keeper.vault().own_certificate()?)?;
    let tls = troika_https::acceptor(&certificate, hosts)?;
    spawn_vital(troika_https::serve(listener, Some(tls), clients, Gateway(standing)));
    Ok(Box::new(move |output| {
        if let Some(office) = &office {
            office.hear(output);
        }
    }))
}
