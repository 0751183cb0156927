//! What goes in and out of Troxy's core.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::boundary::{FromReplica, OrderingStatus, PillarStatus, ToReplica};
use troika_wire::bundle::{Bundle, UnixMs};
use troika_wire::cache::{CacheCondition, CacheSettings, Via};
use troika_wire::envelope::{Headers, Reply, Request};
use troika_wire::epoch::{EpochCertificate, ForcedStart, Position};
use troika_wire::health::Health;
use troika_wire::receipt::Receipt;
use troika_wire::stage::{Effects, Weigh};
use troika_wire::{Digest, Epoch, Incarnation, OrderNumber, Tag, View};

pub(crate) type Out = Effects<PeerMessage, Output>;

/// Pairs an answer with its request. The caller picks it, with [`crate::ticket_of`] if it has several clients.
pub type Ticket = u64;

#[derive(Debug)]
pub enum Input {
    /// Gets exactly one [`Output::Answer`].
    Request(Ticket, Request),
    /// The same for a request that the cache may answer. Its operation must say all that the
    /// reply could differ by.
    Read(Ticket, Request),
    /// The same, where the reply says which of the request's headers it differs by.
    ReadVariant(Ticket, Request, Box<Variant>),
    /// Ends the wait of a reply that continues when written, if it has not ended yet.
    Wake(Ticket),
    Configure(CacheSettings),
    /// From an administrator, whose signature has been checked.
    Waive(ForcedStart),
    /// The same.
    Depose(Epoch, View),
    Replica(FromReplica),
    /// The host's clock, about once a second.
    Clock(UnixMs),
}

/// Stands for a request in the cache.
#[derive(Debug)]
pub struct Variant {
    /// The replies of one family are likely to vary by the same headers.
    pub family: Digest,
    /// Of all that the reply could differ by, but the headers.
    pub rest: Digest,
    pub headers: Headers,
}

#[derive(Debug)]
pub enum Output {
    Answer(Ticket, Result<Reply, Unavailable>, Via),
    /// Follows each answer that continues when written, once. No write up to this revision has
    /// touched what the answer depends on.
    Woken(Ticket, u64),
    /// The service's, by the voted receipts. It holds for the cache's answers that follow.
    Revision(u64),
    Replica(ToReplica),
    Status(Status),
    Health(Health),
    Pillar(PillarStatus),
    /// With each reading of the clock.
    Cache(CacheCondition),
    DiskError(Option<String>),
    /// The term is over. The node is to store this and start again.
    Handover(Box<EpochCertificate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// No vote came in time. The request may have been executed, or may yet be.
    NoQuorum,
    /// Too many requests are waiting. This one was not sent.
    Overloaded,
    TooLarge,
    /// Its idempotency key was used for a different request.
    KeyReused,
}

/// What this node's replica says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub ordering: OrderingStatus,
    pub executed: OrderNumber,
}

/// Between the Troxies of two nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    /// For the receiver's replica to order.
    Bundle(Bundle),
    /// With the stamp of the sender's Troxy.
    Receipt(Receipt, Tag),
    FetchReplies {
        sequence: u64,
        digest: Digest,
    },
    Replies {
        sequence: u64,
        bytes: Bytes,
    },
    Probe(Nonce),
    ReadIndex(ReadIndex, Tag),
}

/// The asker, and the number of its probe.
pub type Nonce = (Incarnation, u64);

/// The answer to a probe.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadIndex {
    pub nonce: Nonce,
    pub incarnation: Incarnation,
    pub position: Position,
}

impl Weigh for Input {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Request(_, request) | Self::Read(_, request) => request.size_bytes(),
            Self::ReadVariant(_, request, _) => 2 * request.size_bytes(),
            Self::Replica(message) => message.payload_bytes(),
            Self::Wake(_)
            | Self::Clock(_)
            | Self::Configure(_)
            | Self::Waive(_)
            | Self::Depose(..) => 0,
        }
    }
}
