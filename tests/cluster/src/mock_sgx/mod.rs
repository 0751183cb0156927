//! A stand-in for Intel: a PKI that no shipped program trusts, a platform that gets DCAP quotes
//! from it, and a PCCS. `troika-mock-sgx` is Troika with that root and that source of quotes.

mod collateral;
mod pccs;
mod pki;
mod platform;
mod quote;

pub use pccs::Pccs;
pub use pki::Pki;
pub use platform::{Machine, SIGNER, open};

pub const PROGRAM: &str = "troika-mock-sgx";
