//! The body of `GET /_troika/status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_platform::{Isolation, Mode};
use troika_wire::boundary::PillarStatus;
use troika_wire::health::{Alarm, Phase, StartProposal, TransferProgress};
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
    #[serde(default)]
    pub storage: StorageStatus,
    /// Null unless the node is fetching the state from its peers.
    pub transfer: Option<TransferProgress>,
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

/// The latest readings, which are normally a few seconds old. Each is null until the first one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StorageStatus {
    /// The size of all live data in the store.
    pub stored_bytes: Option<u64>,
    /// The limit on `stored_bytes` that follows from the nodes' disks.
    pub quota_bytes: Option<u64>,
    pub disk: Option<DiskSpace>,
    /// The number of etcd's keys.
    pub keys: Option<u64>,
    pub leases: Option<u64>,
    /// Whether `troika etcd import` is unfinished, so that the keys are not served.
    pub is_importing: Option<bool>,
}

/// The file system of the node's data folder, as the agent measures it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DiskSpace {
    pub free_bytes: u64,
    /// The free space plus the size of the node's data files.
    pub capacity_bytes: u64,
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
