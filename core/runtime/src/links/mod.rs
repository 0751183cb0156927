//! Links between nodes. Each stage has its own mutually authenticated TLS connection to the same
//! stage on every other node, so that stages share no socket.
//!
//! A link promises nothing: it drops what it cannot send, and the stages send it again.

mod frames;
mod handshake;
mod link;
mod switchboard;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use troika_wire::NodeId;
use troika_wire::stage::Recipient;

pub use self::handshake::{Mesh, Peer};
use self::link::Link;
pub use self::switchboard::{Line, Switchboard};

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
    /// Of each pair of nodes, the lower dials.
    pub fn open(mesh: &Arc<Mesh>, line: Line) -> Self {
        let inbound = Rc::new(Inbound {
            arrivals: RefCell::default(),
            turn: Cell::new(0),
            filled: Notify::new(),
            drained: Notify::new(),
        });
        let (mut links, mut callers) = (Vec::new(), Vec::new());
        for peer in mesh.seat.others() {
            let link = Rc::new(Link::new(peer, line.channel, inbound.clone()));
            let (connected, connections) = mpsc::channel(1);
            spawn_local(link.clone().maintain(connections, mesh.seat.settings.tick()));
            match mesh.seat.me < peer {
                true => drop(spawn_local(link.clone().dial(mesh.clone(), connected))),
                false => callers.push(connected),
            }
            links.push(link);
        }
        spawn_local(line.answer(mesh.clone(), callers));
        Self { links, inbound, frame: RefCell::default() }
    }

    pub(crate) fn send(&self, recipient: Recipient, message: &M) {
        let mut frame = self.frame.borrow_mut();
        frames::encode(message, &mut frame);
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
