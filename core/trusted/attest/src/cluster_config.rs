//! The cluster config: everything that the administrators have set. The replicas store it as opaque
//! bytes. Each node also seals the latest that it has seen, to use before there is a quorum.

use serde::{Deserialize, Serialize};
use troika_api::{AccessConfig, Acme, CertificateSummary, Schedule};
use troika_wire::bundle::UnixMs;
use troika_wire::level::Level;
use troika_wire::{Digest, Epoch, NodeId, View};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterConfig {
    pub revision: u64,
    /// The serial of the latest command.
    pub serial: u64,
    pub last_command: Option<Digest>,
    pub term: u64,
    pub level: Level,
    pub access: AccessConfig,
    /// The backup that is being restored into the cluster.
    pub restoring: Option<Digest>,
    /// The last view from whose leader an administrator has moved leadership away.
    pub leadership_transfer: Option<(Epoch, View)>,
    pub tls_and_backup: TlsAndBackupConfig,
}

/// The part of the config that a restore carries over. Every key in it is encrypted with
/// [`crate::WrappingKeys`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsAndBackupConfig {
    /// The certificate's summary, and its wrapped key and chain.
    pub certificate: Option<(CertificateSummary, Vec<u8>)>,
    /// The key of the last certificate request.
    pub requested_key: Option<Vec<u8>>,
    pub acme: Option<AcmeState>,
    pub schedule: Option<Schedule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcmeState {
    pub settings: Acme,
    /// The wrapped account, which is kept when the settings change.
    pub account: Option<Vec<u8>>,
    /// Whether no certificate has been obtained with these settings yet.
    pub is_new: bool,
    /// No node begins an attempt before this time. It also identifies the attempt in progress.
    pub next_attempt: UnixMs,
    /// The node that made the last attempt, unless that attempt succeeded.
    pub last_by: Option<NodeId>,
    /// The number of attempts since the last success.
    pub attempts: u32,
    pub failure: Option<String>,
    /// Each challenge token with its key authorization.
    pub challenges: Vec<(String, String)>,
}

impl AcmeState {
    /// The value of `next_attempt` while ACME is off.
    pub const OFF: UnixMs = UnixMs::MAX;

    pub fn is_on(&self) -> bool {
        self.next_attempt != Self::OFF
    }
}

impl ClusterConfig {
    /// Includes commands that were applied without a quorum and are not in the audit log yet.
    pub fn latest_serial(&self) -> u64 {
        self.serial.max(self.access.policy.serial).max(self.access.addresses.serial)
    }
}
