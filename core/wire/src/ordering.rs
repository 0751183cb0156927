//! The interface that an ordering protocol offers to the rest of a node.
//!
//! A protocol is a set of [`Lane`]s, one for each thread. Lane 0 takes everything in
//! [`ToOrdering`]. Execution, Troxy and the runtime know nothing else about it.

use serde::{Deserialize, Serialize};

use crate::boundary::OrderingStatus;
use crate::bundle::{Batch, Bundle, BundleSeal};
use crate::stage::{Stage, Weigh};
use crate::{Digest, Order};

/// The state after executing `order`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    pub order: Order,
    pub state: Digest,
}

#[derive(Clone, Debug)]
pub enum ToOrdering {
    Submit(Bundle),
    /// Execution has reached `order`, and is done with `bundles`.
    Executed {
        order: Order,
        bundles: Vec<BundleSeal>,
    },
    Checkpoint(Checkpoint),
}

#[derive(Clone, Debug)]
pub enum FromOrdering {
    /// Final. Lanes deliver independently, so order numbers arrive in any sequence.
    Committed(Order, Batch),
    /// A quorum vouches for it, and no batch up to it will be delivered any more.
    Stable(Checkpoint),
}

#[derive(Clone, Debug)]
pub enum LaneInput<Sibling, Answer> {
    Node(ToOrdering),
    Sibling(Sibling),
    /// One answer for each call, in order.
    Trusted(Vec<Answer>),
}

#[derive(Clone, Debug)]
pub enum LaneOutput<Sibling, Call> {
    Execution(FromOrdering),
    Status(OrderingStatus),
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

impl<Sibling, Answer> Weigh for LaneInput<Sibling, Answer> {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Node(ToOrdering::Submit(bundle)) => bundle.size_bytes(),
            _ => 0,
        }
    }
}
