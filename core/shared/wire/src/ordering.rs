//! The interface that an ordering protocol offers to the rest of a node.
//!
//! A protocol is a set of [`Lane`]s, one for each thread. Lane 0 takes everything in
//! [`ToOrdering`]. Execution, Troxy and the runtime know nothing else about it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::boundary::{OrderingStatus, PillarStatus};
use crate::bundle::{Batch, Bundle, BundleSeal};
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

/// A batch's claim to an order number in one view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub view: View,
    pub order: OrderNumber,
    pub batch: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToOrdering {
    /// An epoch that names this incarnation. Ordering begins anew from its base.
    Enter(Box<EpochCertificate>),
    Submit(Bundle),
    /// Execution has reached `order`, and is done with `bundles`.
    Executed {
        order: OrderNumber,
        bundles: Vec<BundleSeal>,
    },
    Checkpoint(Checkpoint),
    /// To suspect this view's leader, if it is the current one.
    Depose(Epoch, View),
}

/// Each comes with a proof in the protocol's own form, which is stored for a cold start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromOrdering {
    /// Final. Lanes deliver independently, so order numbers arrive in any sequence.
    Committed(OrderNumber, Batch, Bytes),
    /// A quorum vouches for it, and no batch up to it will be delivered any more.
    Stable(Checkpoint, Bytes),
}

/// What the trusted part must verify for a stored proof to hold, or nothing if it cannot hold.
pub type Audit = fn(&ReplicaContext, &FromOrdering) -> Option<Vec<Certificate>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LaneInput<Sibling, Answer> {
    Node(ToOrdering),
    Sibling(Sibling),
    /// One answer for each call, in the order of the calls to its compartment.
    Trusted(Vec<Answer>),
}

#[derive(Clone, Debug)]
pub enum LaneOutput<Sibling, Call> {
    Execution(Epoch, FromOrdering),
    Status(OrderingStatus),
    Pillar(PillarStatus),
    Sibling(u8, Sibling),
    Trusted(Vec<Call>),
}

pub trait Lane:
    Stage<
        Input = LaneInput<Self::Sibling, Self::Answer>,
        Output = LaneOutput<Self::Sibling, Self::Call>,
    >
{
    /// What the lanes of one replica tell each other.
    type Sibling: Send + 'static;
    /// What a lane asks of the trusted part.
    type Call: 'static;
    type Answer: Send + 'static;
}

impl Weigh for ToOrdering {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Submit(bundle) => bundle.size_bytes(),
            _ => 0,
        }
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

impl<Sibling, Answer> Weigh for LaneInput<Sibling, Answer> {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Node(message) => message.payload_bytes(),
            _ => 0,
        }
    }
}
