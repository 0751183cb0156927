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
    pub enrolment: Option<Enrolment>,
    /// Only a voting node has a Troxy stage.
    pub troxy: Option<Mailbox<troxy::Input>>,
}

/// Takes Troxy's answers and status.
pub type Listener = Box<dyn FnMut(troxy::Output)>;

/// Spawns the tasks that serve a [`Door`].
pub type Front = fn(Door) -> anyhow::Result<Listener>;

pub fn https(door: Door) -> anyhow::Result<Listener> {
    let client = door.troxy.map(Client::new).map(Rc::new);
    let standing = door.enrolment.map(|enrolment| {
        let credentials = Credentials::new(&enrolment.cluster_key());
        let writer = credentials.of_token_digest(enrolment.token_digest);
        let Enrolment { node, epoch, .. } = enrolment;
        Standing { node, mode: door.mode, epoch, credentials, writer, client: client.clone() }
    });
    let gateway = Rc::new(Gateway(standing));
    let tls = https::acceptor(&door.certificate)?;
    troika_runtime::spawn_vital(https::serve(door.listener, tls, move |request| {
        gateway.clone().respond(request)
    }));

    Ok(Box::new(move |output| match (&client, output) {
        (Some(client), troxy::Output::Answer(ticket, answer)) => client.deliver(ticket, answer),
        (Some(client), troxy::Output::Status(status)) => client.status.set(Some(status)),
        _ => {}
    }))
}
