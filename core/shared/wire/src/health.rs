//! What a replica says of its own condition and of its peers'.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Digest, Epoch, NodeId, OrderNumber};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// The highest that it knows of.
    pub epoch: Epoch,
    pub phase: Phase,
    /// The nodes that it has not heard from lately.
    pub unheard: Vec<NodeId>,
    pub alarms: Vec<Alarm>,
    pub proposal: Option<Proposal>,
}

/// A cold start without some nodes, which the others have agreed on and an administrator must allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Proposal {
    pub state_hash: Digest,
    /// The last batch in that state.
    pub order: OrderNumber,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// It is opening its files and replaying its log.
    #[default]
    Starting,
    /// It asks the members to admit it.
    Applying,
    /// No quorum of the last epoch is left, so it needs every node.
    ColdStart,
    /// Admitted, but still fetching the state.
    CatchingUp,
    Voting,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Alarm {
    pub node: NodeId,
    pub trouble: AlarmKind,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum AlarmKind {
    RolledBack,
    Damaged,
    Diverged,
    DiskStalled,
}

impl fmt::Display for Alarm {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let trouble = match self.trouble {
            AlarmKind::RolledBack => "came back with less than it had stored",
            AlarmKind::Damaged => "found its files damaged",
            AlarmKind::Diverged => "had a state that differed from the quorum's",
            AlarmKind::DiskStalled => "is waiting for its disk",
        };
        write!(formatter, "node {} {trouble}", self.node)
    }
}
