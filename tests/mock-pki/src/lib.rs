//! Mock certificates, DCAP quotes and collateral in Intel's formats, for tests. No shipped program
//! trusts this root. Read `pki.rs` first.

mod collateral;
mod pki;
mod quote;

pub use pki::{FMSPC, Pki, UP_TO_DATE_SVN};
pub use quote::report_body;
