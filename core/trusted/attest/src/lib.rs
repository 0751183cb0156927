//! Who a node is, how it shows that, whom it believes, and how secrets reach it.

pub mod certificate;
mod collateral;
mod dowry;
mod error;
mod examination;
mod government;
mod keeper;
mod peers;
pub mod pile;
pub mod policy;
mod quotes;
mod safe;
mod vault;

pub use collateral::ALARM_BEFORE_EXPIRY;
pub use dowry::Secrets;
pub use error::{Error, Refusal, date};
pub use examination::{Terms, is_self_signed};
pub use government::{AcmeState, Government, Possessions};
pub use keeper::Keeper;
pub use quotes::{Genuine, Verifier, platform_of, validity};
pub use safe::{Safe, identity_from_pem};
pub use vault::{Authorized, Beginning, Enrolment, Member, Vault, is_imported_key};
