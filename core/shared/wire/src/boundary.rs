//! What crosses between a replica and its trusted part, besides [`crate::counters`].
//!
//! The two share no memory. Each message here can be serialized and may be delayed, and the
//! trusted part believes nothing that the replica says.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::bundle::{Application, Bundle, BundleSeal, Genuine};
use crate::counters::Certificate;
use crate::epoch::{EpochCertificate, EpochStart, ForcedStart, Position, Signature};
use crate::health::Health;
use crate::receipt::Receipt;
use crate::stage::Weigh;
use crate::{Digest, Epoch, Membership, NodeId, OrderNumber, View};

/// Asks for the replies of one bundle on behalf of the Troxy that sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepliesWanted {
    pub origin: NodeId,
    pub sequence: u64,
    pub digest: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToReplica {
    Submit(Bundle),
    FindReplies(RepliesWanted),
    Signed(Box<EpochStart>, Signature),
    Waive(ForcedStart),
    /// An administrator wants another leader than this view's.
    Depose(Epoch, View),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromReplica {
    /// To be stamped, with the replies of this node's own bundles in the receipt's order.
    Executed {
        receipt: Receipt,
        own_replies: Vec<Bytes>,
    },
    Replies(RepliesWanted, Bytes),
    Status(OrderingStatus),
    Health(Health),
    /// Why it cannot use its disk. The thread that would report its health may be stuck there.
    DiskError(Option<String>),
    Sign(Box<EpochStart>),
    Enter(Box<EpochCertificate>),
    /// To be sent to every node as a bundle.
    Apply(Application),
    Pillar(PillarStatus),
}

/// All that Troxy hears from a broker in a program of its own, which gets no receipt stamped.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FromBroker {
    Status(OrderingStatus),
    Pillar(PillarStatus),
}

impl From<FromBroker> for FromReplica {
    fn from(message: FromBroker) -> Self {
        match message {
            FromBroker::Status(status) => Self::Status(status),
            FromBroker::Pillar(status) => Self::Pillar(status),
        }
    }
}

/// The replica's word on where to send bundles. A wrong one costs time and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderingStatus {
    pub epoch: Epoch,
    pub view: View,
    pub leader: NodeId,
    /// False while the view is still being changed to.
    pub established: bool,
    /// Why this replica suspected the leader of the view before, if it did.
    pub cause: Option<Cause>,
}

/// For operators only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct PillarStatus {
    pub pillar: u8,
    /// The first of its order numbers that is undecided.
    pub next_order: OrderNumber,
    /// The stable one, where its window begins.
    pub checkpoint: OrderNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    LinkDown,
    Silent,
    BundleWaited,
    Unanswered,
    ViewNotEstablished,
    Deposed,
}

impl std::fmt::Display for Cause {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::LinkDown => "the link to it is down",
            Self::Silent => "it is silent",
            Self::BundleWaited => "a bundle has waited too long",
            Self::Unanswered => "executed bundles go unanswered",
            Self::ViewNotEstablished => "it did not establish its view",
            Self::Deposed => "an administrator asked for another",
        })
    }
}

/// What execution cannot do itself, because it has no key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuthenticatorRequest {
    CheckBundles(Position, Vec<BundleSeal>),
    /// The certificates in stored proofs of one epoch, under a number of the caller's choice.
    Verify(u64, Membership, Vec<Certificate>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuthenticatorResponse {
    /// For each bundle, whether a Troxy made it.
    Bundles(Position, Vec<Genuine>),
    Verified(u64, bool),
}

impl Weigh for ToReplica {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Submit(bundle) => bundle.size_bytes(),
            _ => 0,
        }
    }
}

impl Weigh for FromBroker {}

impl Weigh for FromReplica {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Executed { own_replies, .. } => own_replies.iter().map(Bytes::len).sum(),
            Self::Replies(_, bytes) => bytes.len(),
            _ => 0,
        }
    }
}
