//! The body of `GET /_troika/status`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troika_platform::{Isolation, Mode};
use troika_wire::boundary::PillarStatus;
use troika_wire::health::{Alarm, Phase, Proposal};
use troika_wire::{Epoch, NodeId, OrderNumber, View};

use crate::{AttestationClaims, PolicyOrder, Release};

/// One node's own view of things. Nothing in it is voted on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub node: NodeId,
    pub mode: Mode,
    pub term: u64,
    pub epoch: Epoch,
    pub phase: Phase,
    /// The nodes that it has not heard from lately.
    pub waiting_for: Vec<NodeId>,
    pub alarms: Vec<Alarm>,
    pub disk_error: Option<String>,
    pub view: View,
    /// Unknown to a node that is not admitted.
    pub leader: Option<NodeId>,
    pub changing_view: bool,
    pub executed: OrderNumber,
    pub pillars: Vec<PillarStatus>,
    pub proposal: Option<Proposal>,
    pub release: Release,
    pub attestation: AttestationStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttestationStatus {
    pub isolation: Isolation,
    pub in_force: PolicyOrder,
    pub makeup: AttestationClaims,
    pub collateral_alarm: Option<String>,
    /// The nodes whose evidence this one last refused, and why.
    pub refused: BTreeMap<NodeId, String>,
    /// The nodes that last refused this one's, in their own words.
    pub refused_by: BTreeMap<NodeId, String>,
}
