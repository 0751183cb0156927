//! What faces the clients, on Troxy's thread.

use std::net::TcpListener;

use troika_api::{Clients, Mode};
use troika_attest::Enrolment;
use troika_attest::certificates::KeyAndChain;
use troika_gateway::{Gateway, Standing};
use troika_runtime::{Mailbox, https, spawn_vital};
use troika_troxy as troxy;

pub struct Door {
    pub listener: TcpListener,
    pub certificate: KeyAndChain,
    pub mode: Mode,
    pub clients: Clients,
    /// A node has a Troxy stage once it has joined a cluster.
    pub troxy: Option<(Enrolment, Mailbox<troxy::Input>)>,
}

/// Takes Troxy's answers and status.
pub type Listener = Box<dyn FnMut(troxy::Output)>;

/// Spawns the tasks that serve a [`Door`].
pub type Front = fn(Door) -> anyhow::Result<Listener>;

pub fn https(
    Door { listener, certificate, mode, clients, troxy }: Door,
) -> anyhow::Result<Listener> {
    let standing =
        troxy.map(|(enrolment, troxy)| Standing::begin(&enrolment, mode, clients, troxy));
    let hosts = standing.as_ref().map(|standing| standing.certificates()).unwrap_or_default();
    let tls = https::acceptor(&certificate, hosts)?;
    spawn_vital(https::serve(listener, Some(tls), clients, Gateway(standing.clone())));
    Ok(Box::new(move |output| {
        if let Some(standing) = &standing {
            standing.hear(output);
        }
    }))
}
