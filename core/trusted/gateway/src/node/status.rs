//! The node's own status. Nothing in it is voted on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use troika_api::{NodeStatus, StorageStatus};
use troika_troxy::ReplicaStatus;
use troika_wire::boundary::PillarStatus;
use troika_wire::health::{Health, Phase};

use crate::http::{Problem, Result};
use crate::node::Node;

/// What this node's replica and admin service have last reported.
#[derive(Default)]
pub struct ReplicaView {
    pub replica: Cell<Option<ReplicaStatus>>,
    pub health: RefCell<Health>,
    pub pillars: RefCell<BTreeMap<u8, PillarStatus>>,
    pub disk_error: RefCell<Option<String>>,
    pub storage: Cell<StorageStatus>,
}

pub fn node_status(node: &Node) -> Result<NodeStatus> {
    let Health { epoch, phase, unheard, alarms, proposal, transfer } =
        node.status.health.borrow().clone();
    let replica = node.status.replica.get().filter(|replica| replica.ordering.epoch > 0);
    let keystore = node.config.keystore.lock();
    let identity = &keystore.evidence().identity;
    Ok(NodeStatus {
        node: node.members.me,
        mode: identity.mode,
        term: node.members.term,
        epoch,
        phase,
        waiting_for: unheard,
        alarms,
        disk_error: node.status.disk_error.borrow().clone(),
        storage: node.status.storage.get(),
        transfer,
        view: replica.map_or(0, |replica| replica.ordering.view),
        leader: replica.map(|replica| replica.ordering.leader),
        changing_view: replica.is_some_and(|replica| !replica.ordering.established),
        executed: replica.map_or(0, |replica| replica.executed),
        pillars: node.status.pillars.borrow().values().copied().collect(),
        proposal,
        release: identity.release.clone(),
        attestation: keystore.status().ok_or(Problem::UNEXPECTED)?,
    })
}

/// Appends the node's condition to `why`, for the body of a 503.
pub fn with_condition(why: &str, node: &Node) -> String {
    format!("{why} {}", describe_condition(node)).trim_end().to_owned()
}

/// Empty if nothing is wrong with the node.
fn describe_condition(node: &Node) -> String {
    let Ok(status) = node_status(node) else { return String::new() };
    let NodeStatus { phase, waiting_for, disk_error, attestation, .. } = status;
    let names: Vec<String> = waiting_for.iter().map(|node| format!("node {node}")).collect();
    let waiting = match names.is_empty() {
        true => String::new(),
        false => format!(" It is waiting for {}.", names.join(" and ")),
    };
    let is_refusal = !(attestation.refused.is_empty() && attestation.refused_by.is_empty());
    let condition = match (disk_error, phase) {
        (Some(error), _) => {
            return format!("This node cannot use its disk: {error}. It keeps trying.");
        }
        (None, Phase::Starting) if !waiting.is_empty() => {
            "This node converts its data once all nodes run its release."
        }
        (None, Phase::Starting) => "This node is reading its files.",
        (None, Phase::Applying) => "This node has restarted, and is asking to be admitted.",
        (None, Phase::ColdStart) => {
            "This node sees no quorum that could admit it. A cold start needs every node."
        }
        (None, Phase::CatchingUp) => "This node is fetching the state from its peers.",
        (None, Phase::Voting) if waiting.is_empty() && !is_refusal => return String::new(),
        (None, Phase::Voting) => "This node is admitted.",
    };
    let refusal = if is_refusal { " Evidence has been refused; the status says why." } else { "" };
    format!("{condition}{waiting}{refusal}")
}
