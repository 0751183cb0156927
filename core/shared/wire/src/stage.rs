//! The interface of all protocol logic: messages and time go in, effects come out.
//!
//! A stage has no socket, clock, thread or randomness. The runtime and the simulator drive the same
//! stages.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::NodeId;

/// Monotonic time since the stage's process started.
pub type Time = Duration;

pub trait Stage {
    /// Messages to and from the same stage on other nodes. They may be lost, duplicated or false.
    type Peer: Serialize + DeserializeOwned + 'static;
    /// Messages from other stages of this node. They may be delayed, but arrive once and in order.
    type Input: 'static;
    type Output: 'static;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: Self::Peer, out: &mut Out<Self>);

    fn handle_input(&mut self, now: Time, input: Self::Input, out: &mut Out<Self>);

    /// A hint that the link to `peer` broke and could not be reconnected immediately.
    fn handle_link_lost(&mut self, _peer: NodeId) {}

    /// Called after each run of messages and at the deadline: fires timers and closes batches.
    fn end_turn(&mut self, now: Time, out: &mut Out<Self>);

    fn deadline(&self) -> Option<Time>;

    /// How many messages and records the stage holds. Its settings must bound this.
    fn retained(&self) -> usize;
}

pub type Out<S> = Effects<<S as Stage>::Peer, <S as Stage>::Output>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    Node(NodeId),
    Others,
}

impl Recipient {
    pub fn includes(self, peer: NodeId) -> bool {
        self == Self::Others || self == Self::Node(peer)
    }
}

pub struct Effects<Peer, Output> {
    pub sends: Vec<(Recipient, Peer)>,
    pub outputs: Vec<Output>,
}

impl<Peer, Output> Default for Effects<Peer, Output> {
    fn default() -> Self {
        Self { sends: Vec::new(), outputs: Vec::new() }
    }
}

impl<Peer, Output> Effects<Peer, Output> {
    pub fn send(&mut self, to: NodeId, message: Peer) {
        self.sends.push((Recipient::Node(to), message));
    }

    pub fn broadcast(&mut self, message: Peer) {
        self.sends.push((Recipient::Others, message));
    }

    pub fn output(&mut self, output: Output) {
        self.outputs.push(output);
    }
}

/// The payload size of a queued message, so that queues can be bounded in bytes.
pub trait Weigh {
    fn payload_bytes(&self) -> usize {
        0
    }
}
