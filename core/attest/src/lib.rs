//! Who a node is, how it shows that, whom it believes, and how secrets reach it.

mod collateral;
mod error;
mod examination;
mod host_keys;
mod keeper;
mod peers;
pub mod policy;
mod quotes;
mod vault;

pub use collateral::ALARM_BEFORE_EXPIRY;
pub use error::{Error, Refusal};
pub use examination::Terms;
pub use host_keys::HostKeys;
pub use keeper::Keeper;
pub use quotes::{Genuine, Verifier, platform_of, validity};
pub use vault::{Enrolment, Vault, is_imported_key};
