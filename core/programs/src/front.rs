//! What faces the clients, on Troxy's thread.

use std::net::TcpListener;
use std::rc::Rc;

use troika_api::Mode;
use troika_attest::Enrolment;
use troika_attest::certificates::KeyAndChain;
use troika_gateway::{Client, Gateway, Standing};
use troika_runtime::{Mailbox, https};
use troika_troxy::{self as troxy, Credentials};

pub struct Door {
    pub listener: TcpListener,
    pub certificate: KeyAndChain,
    pub mode: Mode,
    /// A node has a Troxy stage once it has joined a cluster.
    pub troxy: Option<(Enrolment, Mailbox<troxy::Input>)>,
}

/// Takes Troxy's answers and status.
pub type Listener = Box<dyn FnMut(troxy::Output)>;

/// Spawns the tasks that serve a [`Door`].
pub type Front = fn(Door) -> anyhow::Result<Listener>;

pub fn https(door: Door) -> anyhow::Result<Listener> {
    let standing = door.troxy.map(|(enrolment, troxy)| {
        let credentials = Credentials::new(&enrolment.cluster_key());
        let writer = credentials.of_token_digest(enrolment.charter.token_digest);
        Standing {
            node: enrolment.node,
            mode: door.mode,
            credentials,
            writer,
            client: Rc::new(Client::new(troxy)),
        }
    });
    let client = standing.as_ref().map(|standing| standing.client.clone());
    let gateway = Rc::new(Gateway(standing));
    let tls = https::acceptor(&door.certificate)?;
    troika_runtime::spawn_vital(https::serve(door.listener, tls, move |request| {
        gateway.clone().respond(request)
    }));

    Ok(Box::new(move |output| match (&client, output) {
        (Some(client), troxy::Output::Answer(ticket, answer, _)) => client.deliver(ticket, answer),
        (Some(client), troxy::Output::Status(status)) => client.status.set(Some(status)),
        (Some(client), troxy::Output::Health(health)) => *client.health.borrow_mut() = health,
        (Some(client), troxy::Output::DiskError(error)) => *client.disk_error.borrow_mut() = error,
        _ => {}
    }))
}
