//! Errors of the platform and of sealed state.

use crate::{CompartmentRole, Mode};

#[derive(Debug, thiserror::Error)]
pub enum PlatformError {
    #[error("{0} mode needs an enclave, but this program does not run inside Occlum")]
    NoEnclave(Mode),
    #[error("the agent gave no secrets, which native mode needs")]
    NoHostSecrets,
    #[error("the enclave was signed as product {product}, but the {role} compartment is {}", *role as u16)]
    WrongProduct { role: CompartmentRole, product: u16 },
    #[error("the processor refused to {0}")]
    Processor(&'static str),
    #[error("the platform did not produce a quote; run `troika doctor` to find the cause")]
    NoQuote,
    #[error("local attestation failed: it is not a program of this node")]
    InvalidLocalReport,
    #[error("the sealed state is damaged")]
    DamagedSeal,
    #[error("the state was sealed on another processor, or under later microcode")]
    SealedElsewhere,
    #[error("the sealed state has format {0}, which is newer than this program")]
    NewerFormat(u16),
    #[error("the node was created in {sealed} mode, and cannot run in {asked} mode")]
    SealedInOtherMode { sealed: Mode, asked: Mode },
    #[error("the node was created with another isolation: its state is the {0} compartment's")]
    SealedInOtherRole(CompartmentRole),
    #[error("the state was sealed by an enclave of signer {0}; sign this one with the same key")]
    SealedByOtherSigner(String),
    #[error("the state was sealed at security version {sealed}, and this enclave has only {own}")]
    SealedByLaterVersion { sealed: u16, own: u16 },
    #[error("the key is not an Ed25519 private key in PEM")]
    WrongKeyType,
    #[error("OpenSSL failed: {0}")]
    OpenSsl(#[from] openssl::error::ErrorStack),
}

/// A failed verification leaves errors in OpenSSL's queue, which the next TLS call would report.
pub fn clear_openssl_errors() {
    drop(openssl::error::ErrorStack::get());
}
