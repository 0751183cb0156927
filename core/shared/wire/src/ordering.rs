//! The interface that an ordering protocol offers to the rest of a node.
//!
//! A protocol is a set of [`Lane`]s, one for each thread. Lane 0 takes everything in
//! [`ToOrdering`]. Execution, Troxy and the runtime know nothing else about it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::boundary::LaneStatus;
use crate::bundle::{Batch, Bundle, TaggedHeader};
use crate::counters::Certificate;
use crate::epoch::EpochCertificate;
use crate::stage::{Stage, Weigh};
use crate::{Digest, Epoch, OrderNumber, ReplicaContext, View};

/// The state after executing `order`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    pub order: OrderNumber,
    pub state: Digest,
}

/// The proposal of a batch for an order number in one view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub view: View,
    pub order: OrderNumber,
    pub batch: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToOrdering {
    /// Enters an epoch that includes this incarnation. Ordering restarts from its base.
    Enter(Box<EpochCertificate>),
    Submit(Bundle),
    /// Execution has reached `order`, and is done with `bundles`.
    Executed {
        order: OrderNumber,
        bundles: Vec<TaggedHeader>,
    },
    Checkpoint(Checkpoint),
    /// Suspect this view's leader, if the view is current.
    TransferLeadership(Epoch, View),
}

/// Each message carries a protocol-specific proof, which is stored for a cold start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromOrdering {
    /// The decision is final. Lanes deliver independently, so order numbers arrive out of order.
    Committed(OrderNumber, Batch, Bytes),
    /// A quorum has certified the checkpoint, and no batch up to it will be delivered any more.
    Stable(Checkpoint, Bytes),
}

/// Returns the certificates that the trusted part must verify for a stored proof, or `None` if the
/// proof is invalid.
pub type ProofChecker = fn(&ReplicaContext, &FromOrdering) -> Option<Vec<Certificate>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LaneInput<LaneMessage, TrustedResponse> {
    Node(ToOrdering),
    Lane(LaneMessage),
    /// One response for each request, in the order of the requests to that compartment.
    Trusted(Vec<TrustedResponse>),
}

#[derive(Clone, Debug)]
pub enum LaneOutput<LaneMessage, TrustedRequest> {
    Execution(Epoch, FromOrdering),
    Troxy(LaneStatus),
    Lane(u8, LaneMessage),
    Trusted(Vec<TrustedRequest>),
}

pub trait Lane:
    Stage<
        Input = LaneInput<Self::LaneMessage, Self::TrustedResponse>,
        Output = LaneOutput<Self::LaneMessage, Self::TrustedRequest>,
    >
{
    /// A message between the lanes of one replica.
    type LaneMessage: Send + 'static;
    /// A request from a lane to the trusted part.
    type TrustedRequest: 'static;
    type TrustedResponse: Send + 'static;
}

impl Weigh for ToOrdering {
    fn payload_bytes(&self) -> usize {
        if let Self::Submit(bundle) = self { bundle.size_bytes() } else { 0 }
    }
}

impl Weigh for (Epoch, FromOrdering) {
    fn payload_bytes(&self) -> usize {
        match self {
            (_, FromOrdering::Committed(_, batch, _)) => batch.size_bytes(),
            (_, FromOrdering::Stable(..)) => 0,
        }
    }
}

impl<LaneMessage, TrustedResponse> Weigh for LaneInput<LaneMessage, TrustedResponse> {
    fn payload_bytes(&self) -> usize {
        if let Self::Node(message) = self { message.payload_bytes() } else { 0 }
    }
}
