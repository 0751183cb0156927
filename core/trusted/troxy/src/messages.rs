//! The inputs, outputs and peer messages of the Troxy stage.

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
    /// Like `Request`, but the cache may answer. The operation must contain everything that the
    /// reply could vary by.
    Read(Ticket, Request),
    /// Like `Read`, but the cache answers without asking the peers, so the reply may be stale.
    ReadSerializable(Ticket, Request),
    /// Like `Read`, but the reply lists the request headers that it varies by.
    ReadVariant(Ticket, Request, Box<CacheVariant>),
    /// Ends the wait of a reply with a `WhenWritten` continuation, if it is still waiting.
    Wake(Ticket),
    Configure(CacheSettings),
    /// From an administrator, whose signature has been checked.
    ForceStart(ForcedStart),
    /// Also from an administrator, whose signature has been checked.
    TransferLeadership(Epoch, View),
    Replica(FromReplica),
    /// The host's clock, about once a second.
    Clock(UnixMs),
}

/// Identifies a request in the cache.
#[derive(Debug)]
pub struct CacheVariant {
    /// Identifies the app that replies. Its replies are likely to vary by the same headers.
    pub family: Digest,
    /// The digest of everything that the reply could vary by, except the headers.
    pub rest: Digest,
    pub headers: Headers,
}

#[derive(Debug)]
pub enum Output {
    Answer(Ticket, Result<Reply, RequestError>, Via),
    /// Sent once after each answer with a `WhenWritten` continuation. No write up to this revision
    /// has changed what the answer depends on.
    Woken(Ticket, u64),
    /// The service's revision, from the voted receipts. It applies to the cached answers that
    /// follow.
    Revision(u64),
    Replica(ToReplica),
    ReplicaStatus(ReplicaStatus),
    Health(Health),
    Pillar(PillarStatus),
    /// Sent with each clock reading.
    Cache(CacheCondition),
    DiskError(Option<String>),
    /// The term is over. The node must store this certificate and restart.
    Handover(Box<EpochCertificate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestError {
    /// No quorum was reached in time. The request may have been executed, or may yet be.
    NoQuorum,
    /// Too many requests are waiting. This one was not sent.
    Overloaded,
    TooLarge,
    /// The idempotency key was used for a different request.
    KeyReused,
}

/// The status that this node's replica reports. It is not voted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicaStatus {
    pub ordering: OrderingStatus,
    pub executed: OrderNumber,
    /// The last executed batch that changed the store.
    pub last_write: OrderNumber,
}

/// Between the Troxies of two nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    /// For the receiver's replica to order.
    Bundle(Bundle),
    /// With the MAC of the sender's Troxy.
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

/// The prober's incarnation, and the number of its probe.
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
            Self::Request(_, request)
            | Self::Read(_, request)
            | Self::ReadSerializable(_, request) => request.size_bytes(),
            Self::ReadVariant(_, request, _) => 2 * request.size_bytes(),
            Self::Replica(message) => message.payload_bytes(),
            Self::Wake(_)
            | Self::Clock(_)
            | Self::Configure(_)
            | Self::ForceStart(_)
            | Self::TransferLeadership(..) => 0,
        }
    }
}
