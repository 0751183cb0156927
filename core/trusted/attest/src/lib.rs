//! Who a node is, how it shows that, whom it believes, and how secrets reach it.

pub mod certificate;
pub mod certificate_bundle;
mod cluster_config;
mod collateral;
mod error;
mod examination;
mod keystore;
mod peers;
pub mod policy;
mod quotes;
mod secrets;
mod shared_keystore;
mod wrapping_keys;

pub use cluster_config::{AcmeState, ClusterConfig, TlsAndBackupConfig};
pub use collateral::ALARM_BEFORE_EXPIRY;
pub use error::{Error, Refusal, date};
pub use examination::{Terms, is_self_signed};
pub use keystore::{Authorized, Beginning, Keystore, Member, SealedMembership, is_imported_key};
pub use quotes::{Genuine, Verifier, platform_of, validity};
pub use secrets::Secrets;
pub use shared_keystore::SharedKeystore;
pub use wrapping_keys::{WrappingKeys, identity_from_pem};
