//! Why evidence, a command or sealed state is refused.

use troika_api::Mode;
use troika_wire::{MembershipError, SettingError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the command is not signed by this node's administrator")]
    NotAdministrator,
    #[error("a node's evidence is not signed by its own key")]
    ForgedEvidence,
    #[error("a node runs in {offered} mode, but the cluster needs {required}")]
    WrongMode { offered: Mode, required: Mode },
    #[error("this build cannot verify evidence of {0} mode")]
    UnsupportedMode(Mode),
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
    #[error("the sealed state is damaged, or was sealed on another host")]
    Unsealable,
    #[error("the sealed state has format {0}, which is newer than this program")]
    NewerFormat(u16),
    #[error("the key is not an Ed25519 private key in PEM")]
    WrongKeyType,
    #[error(transparent)]
    Membership(#[from] MembershipError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("OpenSSL failed: {0}")]
    OpenSsl(#[from] openssl::error::ErrorStack),
}
