//! Node identity and attestation: a node's keys and sealed state, verification of its peers'
//! evidence, and distribution of the cluster's secrets.
//!
//! It runs in the trusted compartment and is trusted to fail only by crashing. Start with
//! `keystore.rs`, then `verification.rs`.

pub mod certificate;
mod cluster_config;
mod collateral;
mod error;
mod keystore;
mod peers;
pub mod policy;
mod quotes;
mod secrets;
mod shared_keystore;
mod verification;
mod wrapping_keys;

pub use cluster_config::{AcmeState, ClusterConfig, TlsAndBackupConfig};
pub use collateral::ALARM_BEFORE_EXPIRY;
pub use error::{AttestError, EvidenceError, date};
pub use keystore::{
    AuthorizedCommand, Keystore, KeystoreOptions, Member, SealedMembership, check_level,
    is_imported_key,
};
pub use quotes::{EvidenceVerifier, VerifiedQuote, platform_of, validity};
pub use secrets::Secrets;
pub use shared_keystore::SharedKeystore;
pub use verification::{ClusterRequirements, is_self_signed};
pub use wrapping_keys::{WrappingKeys, identity_from_pem, key_from_pem};

type Result<T, E = AttestError> = std::result::Result<T, E>;
