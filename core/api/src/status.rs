//! The body of `GET /_troika/status`.

use serde::{Deserialize, Serialize};
use troika_wire::{Epoch, NodeId, Order, View};

use crate::Mode;

/// One node's own view of things. Nothing in it is voted on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub node: NodeId,
    pub mode: Mode,
    pub epoch: Epoch,
    /// False after a restart.
    pub voting: bool,
    pub view: View,
    /// Unknown to a node that is not voting.
    pub leader: Option<NodeId>,
    pub changing_view: bool,
    pub executed: Order,
}
