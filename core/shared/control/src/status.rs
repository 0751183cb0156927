//! The body of `GET /_troika/status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_platform::{Isolation, Mode};
use troika_wire::boundary::PillarStatus;
use troika_wire::health::{Alarm, Phase, StartProposal};
use troika_wire::{Epoch, NodeId, OrderNumber, View};

use crate::{ActivePolicy, AttestationClaims, Release};

/// One node's local view. Nothing in it is voted on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeStatus {
    pub node: NodeId,
    pub mode: Mode,
    pub term: u64,
    pub epoch: Epoch,
    pub phase: Phase,
    /// The nodes that this node has not heard from recently.
    pub waiting_for: Vec<NodeId>,
    pub alarms: Vec<Alarm>,
    pub disk_error: Option<String>,
    pub view: View,
    /// Null while the node is not admitted.
    pub leader: Option<NodeId>,
    pub changing_view: bool,
    pub executed: OrderNumber,
    pub pillars: Vec<PillarStatus>,
    pub proposal: Option<StartProposal>,
    pub release: Release,
    pub attestation: AttestationStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AttestationStatus {
    pub isolation: Isolation,
    pub in_force: ActivePolicy,
    #[serde(rename = "makeup")]
    pub claims: AttestationClaims,
    pub collateral_alarm: Option<String>,
    /// The nodes whose latest evidence this node rejected, with the reasons.
    pub refused: BTreeMap<NodeId, String>,
    /// The nodes that rejected this node's latest evidence, with the reasons that they gave.
    pub refused_by: BTreeMap<NodeId, String>,
}
