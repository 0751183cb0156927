//! What crosses between a replica and its trusted part, besides [`crate::counters`].
//!
//! The two share no memory. Each message here can be serialized and may be delayed, and the
//! trusted part believes nothing that the replica says.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::bundle::{Bundle, BundleSeal};
use crate::receipt::Receipt;
use crate::{Digest, NodeId, Order, View};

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
}

/// The replica's word on where to send bundles. A wrong one costs time and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OrderingStatus {
    pub view: View,
    pub leader: NodeId,
    /// False while the view is still being changed to.
    pub established: bool,
}

/// Execution cannot check a bundle's tag, because it has no key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckBundles {
    pub order: Order,
    pub seals: Vec<BundleSeal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BundleVerdicts {
    pub order: Order,
    pub genuine: Vec<bool>,
}
