//! Why evidence or a command is refused.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds as date;
use troika_api::{Isolation, Mode, Role, TcbStatus};
use troika_wire::{Digest, MembershipError, NodeId, SettingError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the command is not signed by this node's administrator")]
    NotAdministrator,
    #[error("the charter names another administrator than this node's")]
    OtherAdministrator,
    #[error("node {0} is refused: {1}")]
    Refused(NodeId, Refusal),
    #[error("the policy of an sgx cluster must name a signer, because a signer can unseal")]
    NoSigner,
    #[error("that is no policy for this cluster")]
    ForeignPolicy,
    #[error("the policy has serial {offered}, and the one in force has {in_force}")]
    StalePolicy { offered: u64, in_force: u64 },
    #[error("this node is not part of a cluster yet")]
    NoMember,
    #[error("the charter does not name this start of this node; fetch its evidence again")]
    NotNamed,
    #[error("the charter names one node twice")]
    DuplicateNode,
    #[error("there is no unencrypted private key in PEM")]
    NoKey,
    #[error("there is no certificate in PEM that matches the key")]
    KeyNotCertified,
    #[error("the certificate is for other names: {0:?}")]
    OtherNames(Vec<String>),
    #[error("the certificate expired on {at}, and this node's clock says {now}")]
    Expired { at: String, now: String },
    #[error("only the first member of a charter can found its cluster")]
    NotFounder,
    #[error("this node is a member of a cluster already")]
    AlreadyMember,
    #[error("the cluster's secret was not wrapped for this node and this charter")]
    WrongSecret,
    #[error("the certificate chain is unreadable, or does not begin with this node's HTTPS key")]
    WrongCertificate,
    #[error(transparent)]
    Platform(#[from] troika_platform::Error),
    #[error(transparent)]
    Membership(#[from] MembershipError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("OpenSSL failed: {0}")]
    OpenSsl(#[from] openssl::error::ErrorStack),
}

/// What is wrong with a node's evidence, or with a quote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its evidence is not signed by its own key")]
    Forged,
    #[error("its evidence is another node's")]
    OtherNode,
    #[error("it runs in {offered} mode, and only {required} will do")]
    WrongMode { offered: Mode, required: Mode },
    #[error("its isolation is {offered}, and the cluster's is {required}")]
    WrongIsolation { offered: Isolation, required: Isolation },
    #[error("that is no DCAP quote of an SGX enclave")]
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
    NotGenuine(String),
    #[error("its quote was made for another key")]
    OtherKey,
    #[error("it is a debug enclave, whose memory its host can read")]
    Debug,
    #[error("its enclave is product {product}, not Troika's {role} compartment")]
    WrongProduct { role: Role, product: u16 },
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
