//! All that a cluster's administrators have decided. The replicas store it without reading it, and
//! each node seals the latest that it has seen, so as to know it before there is a quorum.

use serde::{Deserialize, Serialize};
use troika_api::{AccessConfig, Acme, CertificateSummary, Schedule};
use troika_wire::bundle::UnixMs;
use troika_wire::level::Level;
use troika_wire::{Digest, Epoch, NodeId, View};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterConfig {
    pub revision: u64,
    /// Of the latest command.
    pub serial: u64,
    pub last_command: Option<Digest>,
    pub term: u64,
    pub level: Level,
    pub statutes: AccessConfig,
    /// The backup that the cluster waits to be filled from.
    pub restoring: Option<Digest>,
    /// The last view whose leader an administrator has deposed.
    pub deposed: Option<(Epoch, View)>,
    pub possessions: TlsAndBackupConfig,
}

/// What a restored cluster takes over. Every key in it is in a [`crate::Safe`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsAndBackupConfig {
    /// With its key.
    pub certificate: Option<(CertificateSummary, Vec<u8>)>,
    /// Of the last certificate request.
    pub requested_key: Option<Vec<u8>>,
    pub acme: Option<AcmeState>,
    pub schedule: Option<Schedule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcmeState {
    pub settings: Acme,
    /// It outlives the settings.
    pub account: Option<Vec<u8>>,
    /// Whether these settings have yet to give a certificate.
    pub is_new: bool,
    /// No node begins an attempt before then, so it also names the attempt under way.
    pub next_attempt: UnixMs,
    /// The node that made the last attempt, unless that gave a certificate.
    pub last_by: Option<NodeId>,
    /// In a row.
    pub attempts: u32,
    pub failure: Option<String>,
    /// Each token with its answer.
    pub challenges: Vec<(String, String)>,
}

impl AcmeState {
    /// As `next_attempt`, which then never comes.
    pub const OFF: UnixMs = UnixMs::MAX;

    pub fn is_on(&self) -> bool {
        self.next_attempt != Self::OFF
    }
}

impl ClusterConfig {
    /// Also counts orders that have not been logged yet.
    pub fn latest_serial(&self) -> u64 {
        self.serial.max(self.statutes.policy.serial).max(self.statutes.addresses.serial)
    }
}
