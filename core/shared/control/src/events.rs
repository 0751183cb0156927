//! A node's events and metrics. Neither names a user or a page.

use std::fmt;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::boundary::SuspicionCause;
use troika_wire::cache::CacheCondition;
use troika_wire::health::Alarm;
use troika_wire::level::Level;
use troika_wire::{Epoch, NodeId, View};

use crate::NodeStatus;

pub const LATENCY_BOUNDS_US: [u64; 10] =
    [250, 500, 1_000, 2_500, 5_000, 10_000, 50_000, 250_000, 1_000_000, 4_000_000];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NodeEvent {
    /// RFC 3339, by the node's own clock.
    pub time: String,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum EventKind {
    Started {
        version: String,
    },
    /// The agent restarts all of the node's compartments.
    Crashed {
        compartment: String,
        reason: String,
    },
    Term {
        term: u64,
        nodes: usize,
        is_member: bool,
    },
    Epoch {
        epoch: Epoch,
        leader: NodeId,
    },
    /// Without a cause, this node only followed the other nodes' suspicion. The pause lasts from
    /// leaving the old view until the new view was established.
    ViewChange {
        epoch: Epoch,
        view: View,
        leader: NodeId,
        former_leader: Option<NodeId>,
        cause: Option<SuspicionCause>,
        pause_ms: u64,
    },
    Alarm {
        alarm: Alarm,
    },
    DiskError {
        error: String,
    },
    Backup {
        file: String,
    },
    BackupFailed {
        error: String,
    },
}

/// Counted since the node started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metrics {
    pub status: NodeStatus,
    pub nodes: usize,
    /// How many nodes must vote for the cluster to serve.
    pub quorum: usize,
    pub level: Level,
    pub traffic: Traffic,
    pub etcd: EtcdMetrics,
    pub clients: crate::ClientLoad,
    pub fast_reads: u64,
    pub ordered_reads: u64,
    pub view_changes: u64,
    pub cache: CacheCondition,
    pub certificate_not_after: Option<u64>,
    pub acme_fails: bool,
    pub schedule: Option<Schedule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Traffic {
    /// Counts of 1xx to 5xx responses. A failed gRPC call or stream counts by its error.
    pub responses: [u64; 5],
    /// A histogram of sampled requests: one bucket for each bound, and one above the last.
    pub latencies: [u64; LATENCY_BOUNDS_US.len() + 1],
    pub latency_sum_us: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EtcdMetrics {
    /// By gRPC's service and method, with a slash between them.
    pub methods: BTreeMap<String, MethodMetrics>,
    /// Includes the calls that wait for a lock or observe an election.
    pub watchers: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MethodMetrics {
    pub started: u64,
    /// The calls that have ended, by gRPC's status code.
    pub handled: [u64; 17],
    /// Like those of [`Traffic`].
    pub latencies: [u64; LATENCY_BOUNDS_US.len() + 1],
    pub latency_sum_us: u64,
}

/// The backup schedule. Each node's agent keeps its own backups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Schedule {
    pub every_seconds: u64,
    pub keep: u16,
}

impl fmt::Display for EventKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Started { version } => write!(formatter, "started with release {version}"),
            Self::Crashed { compartment, reason } => {
                write!(formatter, "its {compartment} compartment crashed: {reason}")
            }
            Self::Term { term, nodes, is_member } => {
                let without = if *is_member { "" } else { ", without this one" };
                write!(formatter, "term {term} begins with {nodes} nodes{without}")
            }
            Self::Epoch { epoch, leader } => {
                write!(formatter, "entered epoch {epoch}, led by node {leader}")
            }
            Self::ViewChange { view, leader, cause, pause_ms, .. } => {
                write!(formatter, "node {leader} leads view {view} after {pause_ms} ms; ")?;
                match cause {
                    Some(cause) => {
                        write!(formatter, "the last leader was suspected because {cause}")
                    }
                    None => write!(formatter, "other nodes suspected the last leader"),
                }
            }
            Self::Alarm { alarm } => write!(formatter, "alarm: {alarm}"),
            Self::DiskError { error } => write!(formatter, "cannot use its disk: {error}"),
            Self::Backup { file } => write!(formatter, "wrote the backup {file}"),
            Self::BackupFailed { error } => write!(formatter, "a scheduled backup failed: {error}"),
        }
    }
}
