//! A replica's report on its own health and on its peers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Epoch, NodeId, OrderNumber};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// The highest epoch that the replica knows of.
    pub epoch: Epoch,
    pub phase: Phase,
    /// The nodes that the replica has not heard from recently.
    pub unheard: Vec<NodeId>,
    pub alarms: Vec<Alarm>,
    pub proposal: Option<StartProposal>,
    pub transfer: Option<TransferProgress>,
}

/// How much of the state a replica has fetched from its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TransferProgress {
    pub done_bytes: u64,
    pub total_bytes: u64,
}

/// A cold start without some nodes, which the others have agreed on and an administrator must
/// approve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StartProposal {
    pub state_hash: Digest,
    /// The order number of the last batch in that state.
    pub order: OrderNumber,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The node is opening its files and replaying its log.
    #[default]
    Starting,
    /// The node is asking the members to admit it.
    Applying,
    /// No quorum of the last epoch is left, so every node is needed to start.
    ColdStart,
    /// Admitted, but still fetching the state.
    CatchingUp,
    Voting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Alarm {
    pub node: NodeId,
    #[serde(rename = "trouble")]
    pub kind: AlarmKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum AlarmKind {
    RolledBack,
    Damaged,
    Diverged,
    DiskStalled,
}

impl fmt::Display for Alarm {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            AlarmKind::RolledBack => "came back with less than it had stored",
            AlarmKind::Damaged => "found its files damaged",
            AlarmKind::Diverged => "had a state that differed from the quorum's",
            AlarmKind::DiskStalled => "is waiting for its disk",
        };
        write!(formatter, "node {} {kind}", self.node)
    }
}
