//! The errors for rejected evidence and commands.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use troika_api::{CommandErrorKind, CompartmentRole, Isolation, Mode, TcbStatus};
use troika_wire::level::Level;
use troika_wire::{Digest, MembershipError, NodeId, SettingError};

#[derive(Debug, thiserror::Error)]
pub enum AttestError {
    #[error("the command's signature is missing or wrong")]
    Unsigned,
    #[error("the command is not signed by an administrator of this node")]
    NotAdministrator,
    #[error("{0} may only read")]
    ReadOnly(String),
    #[error("the command is malformed: {0}")]
    MalformedCommand(String),
    #[error("the command is for another cluster")]
    OtherCluster,
    #[error("that command needs a quorum")]
    NeedsQuorum,
    #[error("the command has serial {offered}, but the current serial is {in_force}")]
    Stale { offered: u64, in_force: u64 },
    #[error("the {0} is malformed")]
    Malformed(&'static str),
    #[error("another administrator has claimed this node")]
    Claimed,
    #[error("node {0} is refused: {1}")]
    Refused(NodeId, EvidenceError),
    #[error("the policy of an sgx cluster must name a signer, because a signer can unseal")]
    NoSigner,
    #[error("this node is no member of a cluster")]
    NotMember,
    #[error("the node that creates a cluster must be one of its members")]
    NotNamed,
    #[error("one node is named twice")]
    DuplicateNode,
    #[error("the cluster runs in {mode} mode with {isolation} isolation, and this node does not")]
    OtherKind { mode: Mode, isolation: Isolation },
    #[error("that needs level {needed}, and a node's release runs only up to {supported}")]
    Level { needed: Level, supported: Level },
    #[error("this node is or was a member of a cluster; only a blank one can join")]
    AlreadyMember,
    #[error("the cluster's secret was not wrapped for this node")]
    WrongSecret,
    #[error("there is no unencrypted private key in PEM")]
    NoKey,
    #[error("there is no certificate in PEM that matches the key")]
    KeyNotCertified,
    #[error("the certificate is for other names: {0:?}")]
    OtherNames(Vec<String>),
    #[error("the certificate for {names} expired at {}, and the cluster's clock says {}", date(*at), date(*now))]
    Expired { names: String, at: SystemTime, now: SystemTime },
    #[error("the certificate for {names} is valid only from {}, and the cluster's clock says {}", date(*from), date(*now))]
    NotYetValid { names: String, from: SystemTime, now: SystemTime },
    #[error("browsers cannot use this certificate: {0}. Force it if it is for other clients")]
    Unusable(String),
    #[error("the certificate chain is unreadable, or does not begin with this node's HTTPS key")]
    WrongCertificate,
    #[error(transparent)]
    Platform(#[from] troika_platform::PlatformError),
    #[error(transparent)]
    Membership(#[from] MembershipError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error(
        "each node will also start Preparation and Confirmation, so the policy must list their measurements too, or none"
    )]
    FewMeasurements,
    #[error("OpenSSL failed: {0}")]
    OpenSsl(#[from] openssl::error::ErrorStack),
}

impl From<AttestError> for troika_api::CommandError {
    fn from(error: AttestError) -> Self {
        let kind = match error {
            AttestError::Unsigned
            | AttestError::NotAdministrator
            | AttestError::ReadOnly(_)
            | AttestError::OtherCluster
            | AttestError::Claimed => CommandErrorKind::Forbidden,
            AttestError::Stale { .. } => CommandErrorKind::Outdated,
            _ => CommandErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

/// Formats as RFC 3339, clamping a time that the format cannot represent.
pub fn date(time: SystemTime) -> String {
    let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(UNIX_EPOCH, last)).to_string()
}

/// What is wrong with a node's evidence, or with a quote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvidenceError {
    #[error("its evidence is not signed by its own key")]
    Forged,
    #[error("its evidence is another node's")]
    OtherNode,
    #[error("it runs in {offered} mode, but {required} is required")]
    WrongMode { offered: Mode, required: Mode },
    #[error("its isolation is {offered}, and the cluster's is {required}")]
    WrongIsolation { offered: Isolation, required: Isolation },
    #[error("that is not a DCAP quote of an SGX enclave")]
    NoQuote,
    #[error("there is no collateral for its quote")]
    NoCollateral,
    #[error("the collateral is unreadable")]
    UnreadableCollateral,
    #[error("the collateral expired at {}, and the clock says {}", date(*at), date(*now))]
    Expired { at: SystemTime, now: SystemTime },
    #[error("the collateral is valid only from {}, and the clock says {}", date(*from), date(*now))]
    NotYetValid { from: SystemTime, now: SystemTime },
    #[error("the quote does not verify with this collateral: {0}")]
    InvalidQuote(String),
    #[error("its quote was made for another key")]
    OtherKey,
    #[error("it is a debug enclave, whose memory its host can read")]
    Debug,
    #[error("its enclave is product {product}, not Troika's {role} compartment")]
    WrongProduct { role: CompartmentRole, product: u16 },
    #[error("its measurement {} is not allowed", hex::encode(.0.0))]
    Measurement(Digest),
    #[error("its signer {} is not allowed", hex::encode(.0.0))]
    Signer(Digest),
    #[error("its security version is {version}, and the lowest allowed is {allowed}")]
    Version { version: u16, allowed: u16 },
    #[error("its platform's TCB status {0:?} is not allowed")]
    Tcb(TcbStatus),
    #[error("advisory {0} applies to its platform, and is not allowed")]
    Advisory(String),
}
