//! Links between nodes. Each stage has its own mutually authenticated TLS connection to the same
//! stage on every other node, so that stages share no socket.
//!
//! A link is unreliable: it drops what it cannot send, and the stages retransmit.

mod attestation;
mod budget;
mod handshake;
mod link;
mod send_queue;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use troika_wire::NodeId;
use troika_wire::limits::FRAME_BYTES_MAX;
use troika_wire::stage::Recipient;

pub use self::attestation::{AttestationClient, AttestationRequests};
pub use self::handshake::Mesh;
use self::link::Link;
use crate::{ChannelListener, frames};

pub const TROXY_CHANNEL: u8 = 0;
pub const EXECUTION_CHANNEL: u8 = 1;
pub const FIRST_PILLAR_CHANNEL: u8 = 2;

pub(crate) enum Arrival<M> {
    Message(NodeId, M),
    Lost(NodeId),
}

pub struct Links<M> {
    links: Vec<Rc<Link<M>>>,
    inbound: Rc<Inbound<M>>,
    frame: RefCell<Vec<u8>>,
}

struct Inbound<M> {
    arrivals: RefCell<Vec<Arrival<M>>>,
    /// Counts the times that the stage has taken the arrivals.
    turn: Cell<u64>,
    filled: Notify,
    drained: Notify,
}

impl<M: Serialize + DeserializeOwned + 'static> Links<M> {
    /// In each pair of nodes, the one with the lower id dials.
    pub fn open(mesh: &Arc<Mesh>, listener: ChannelListener) -> Self {
        let inbound = Rc::new(Inbound {
            arrivals: RefCell::default(),
            turn: Cell::new(0),
            filled: Notify::new(),
            drained: Notify::new(),
        });
        // `callers` has a queue of accepted connections for each node with a lower id.
        let (mut links, mut callers) = (Vec::new(), Vec::new());
        for (peer, budget) in mesh.context.others().zip(&mesh.budgets) {
            let link = Rc::new(Link::new(peer, listener.channel, inbound.clone(), budget));
            let (connected, connections) = mpsc::channel(1);
            spawn_local(link.clone().maintain(connections, mesh.context.settings.tick()));
            match mesh.context.me < peer {
                true => drop(spawn_local(link.clone().dial(mesh.clone(), connected))),
                false => callers.push(connected),
            }
            links.push(link);
        }
        let (mesh, channel) = (mesh.clone(), listener.channel);
        spawn_local(listener.serve(async move |stream, _| {
            let (peer, connection) = mesh.accept(stream, channel).await?;
            let link = callers.get(peer.index());
            let link = link.context("that node has a higher id, so this node must dial it")?;
            link.send(connection).await.ok();
            Ok(())
        }));
        Self { links, inbound, frame: RefCell::default() }
    }

    pub(crate) fn send(&self, recipient: Recipient, message: &M) {
        let mut frame = self.frame.borrow_mut();
        frame.clear();
        frames::append(message, FRAME_BYTES_MAX, &mut frame);
        let addressed = self.links.iter().filter(|link| recipient.includes(link.peer));
        addressed.for_each(|link| link.enqueue(&frame));
    }

    pub(crate) async fn arrived(&self) {
        while self.inbound.arrivals.borrow().is_empty() {
            self.inbound.filled.notified().await;
        }
    }

    /// Swaps the arrivals with an empty vector.
    pub(crate) fn take(&self, into: &mut Vec<Arrival<M>>) {
        std::mem::swap(&mut *self.inbound.arrivals.borrow_mut(), into);
        self.inbound.turn.set(self.inbound.turn.get() + 1);
        self.inbound.drained.notify_waiters();
    }
}

impl<M> Inbound<M> {
    fn push(&self, arrival: Arrival<M>) {
        let mut arrivals = self.arrivals.borrow_mut();
        if arrivals.is_empty() {
            self.filled.notify_one();
        }
        arrivals.push(arrival);
    }
}
