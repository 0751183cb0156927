//! The messages between a replica and its trusted part, besides those in [`crate::counters`].
//!
//! The two share no memory. Each message can be serialized and may be delayed, and the trusted part
//! trusts nothing that the replica sends.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::bundle::{AdmissionRequest, Bundle, BundleVerdict, TaggedHeader};
use crate::counters::Certificate;
use crate::epoch::{EpochCertificate, EpochStart, ForcedStart, Position, Signature};
use crate::health::Health;
use crate::receipt::Receipt;
use crate::stage::Weigh;
use crate::{Digest, Epoch, Membership, NodeId, OrderNumber, View};

/// Asks for the replies of one bundle on behalf of the Troxy that sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepliesQuery {
    pub origin: NodeId,
    pub sequence: u64,
    pub digest: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToReplica {
    Submit(Bundle),
    FindReplies(RepliesQuery),
    Signed(Box<EpochStart>, Signature),
    ForceStart(ForcedStart),
    /// An administrator wants leadership moved away from this view's leader.
    TransferLeadership(Epoch, View),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromReplica {
    /// A receipt to be MACed, with the replies to this node's own bundles in the receipt's order.
    Executed {
        receipt: Receipt,
        own_replies: Vec<Bytes>,
    },
    Replies(RepliesQuery, Bytes),
    Status(OrderingStatus),
    Health(Health),
    /// Why the replica cannot use its disk. Sent separately, as the health thread may be blocked on
    /// it.
    DiskError(Option<String>),
    Sign(Box<EpochStart>),
    Enter(Box<EpochCertificate>),
    /// To be sent to every node as a bundle.
    RequestAdmission(AdmissionRequest),
    Pillar(PillarStatus),
    /// The reading with this sequence number was executed, and background work remains. Each clock
    /// reading lets the replicas do a piece of it.
    RequestClockReading(u64),
    /// A lease ends at this time, which may be before the next regular reading.
    RequestClockReadingAt(crate::bundle::UnixMs),
}

/// What ordering reports to Troxy. A separate broker can send nothing else, so it cannot get
/// receipts MACed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LaneStatus {
    Status(OrderingStatus),
    Pillar(PillarStatus),
}

impl From<LaneStatus> for FromReplica {
    fn from(message: LaneStatus) -> Self {
        match message {
            LaneStatus::Status(status) => Self::Status(status),
            LaneStatus::Pillar(status) => Self::Pillar(status),
        }
    }
}

/// The replica's hint on where to send bundles. A wrong hint only costs time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderingStatus {
    pub epoch: Epoch,
    pub view: View,
    pub leader: NodeId,
    /// False while the view change is in progress.
    pub established: bool,
    /// Why this replica suspected the previous view's leader, if it did.
    pub cause: Option<SuspicionCause>,
}

/// A pillar's progress, shown to operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PillarStatus {
    pub pillar: u8,
    /// The pillar's first undecided order number.
    pub next_order: OrderNumber,
    /// The stable checkpoint, where the pillar's window begins.
    pub checkpoint: OrderNumber,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SuspicionCause {
    LinkDown,
    Silent,
    BundleWaited,
    // A Troxy keeps resending a bundle that was executed.
    Unanswered,
    ViewNotEstablished,
    Deposed,
}

impl std::fmt::Display for SuspicionCause {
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

/// Checks that execution asks of the trusted part, because execution has no keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuthenticatorRequest {
    CheckBundles(Position, Vec<TaggedHeader>),
    /// Verifies the certificates in one epoch's stored proofs. The caller chooses the request
    /// number.
    Verify(u64, Membership, Vec<Certificate>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuthenticatorResponse {
    /// For each bundle, whether a Troxy made it.
    Bundles(Position, Vec<BundleVerdict>),
    Verified(u64, bool),
}

impl Weigh for ToReplica {
    fn payload_bytes(&self) -> usize {
        if let Self::Submit(bundle) = self { bundle.size_bytes() } else { 0 }
    }
}

impl Weigh for LaneStatus {}

impl Weigh for FromReplica {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Executed { own_replies, .. } => own_replies.iter().map(Bytes::len).sum(),
            Self::Replies(_, bytes) => bytes.len(),
            _ => 0,
        }
    }
}
