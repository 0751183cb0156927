//! What faces the clients, on Troxy's thread.

use std::net::TcpListener;
use std::sync::Arc;

use troika_api::Clients;
use troika_attest::{Enrolment, Keeper};
use troika_gateway::{Budget, Gateway, Standing};
use troika_platform::certificates::KeyAndChain;
use troika_runtime::{Mailbox, spawn_vital};
use troika_troxy as troxy;

pub struct Door {
    pub listener: TcpListener,
    pub certificate: KeyAndChain,
    pub keeper: Arc<Keeper>,
    pub clients: Clients,
    /// A node has a Troxy stage once it has joined a cluster.
    pub troxy: Option<(Enrolment, Mailbox<troxy::Input>)>,
}

/// Takes Troxy's answers and status.
pub type Listener = Box<dyn FnMut(troxy::Output)>;

/// Spawns the tasks that serve a [`Door`].
pub type Front = fn(Door) -> anyhow::Result<Listener>;

pub fn https(
    Door { listener, certificate, keeper, clients, troxy }: Door,
) -> anyhow::Result<Listener> {
    let budget = Budget::of_this_program();
    let clients = budget.limit(clients);
    let standing =
        troxy.map(|(enrolment, troxy)| Standing::begin(&enrolment, keeper, budget, clients, troxy));
    let hosts = standing.as_ref().map(|standing| standing.certificates()).unwrap_or_default();
    let tls = troika_https::acceptor(&certificate, hosts)?;
    spawn_vital(troika_https::serve(listener, Some(tls), clients, Gateway(standing.clone())));
    Ok(Box::new(move |output| {
        if let Some(standing) = &standing {
            standing.hear(output);
        }
    }))
}
