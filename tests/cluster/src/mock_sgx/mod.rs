//! Mocks Intel's attestation infrastructure: a PKI that no shipped program trusts, a platform that
//! gets DCAP quotes from it, and a PCCS. `troika-mock-sgx` is Troika built with these mocks.

mod pccs;
mod platform;

pub use pccs::Pccs;
pub use platform::{MockMachine, SIGNER, open};
pub use troika_mock_pki::Pki;

pub const PROGRAM: &str = "troika-mock-sgx";
