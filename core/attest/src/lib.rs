//! Who a node is, how it shows that, and how secrets reach it and rest with it.

pub mod certificates;
mod cipher;
mod error;
mod host_keys;
mod keys;
mod platform;
mod vault;

pub use error::Error;
pub use host_keys::HostKeys;
pub use keys::{SigningKey, random};
pub use platform::{Native, Platform, verify_evidence};
pub use vault::{Enrolment, Outfit, Vault};
