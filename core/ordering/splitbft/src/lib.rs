//! SplitBFT: PBFT split into compartments that trust neither each other nor their host. With 3f+1
//! nodes, each kind of compartment may be faulty on f nodes, and the host on all of them.
//!
//! This crate holds only the safety-critical logic. The broker collects signatures, stores batches
//! and proofs, and passes a whole quorum at once, so a compartment keeps only the state that stops
//! it from contradicting itself. Start reading at `preparation.rs`. docs/internals/splitbft.md explains why
//! the protocol is safe.

mod confirmation;
mod gate;
mod keys;
mod preparation;
mod requests;
mod signature_cache;
mod statements;
#[cfg(test)]
mod tests;
mod verifier;
mod view_change;
mod voter;

pub use confirmation::Confirmation;
pub use gate::{ExecutionGate, audit};
pub use keys::{CompartmentKey, CompartmentKeys, CompartmentSignature};
pub use preparation::Preparation;
pub use requests::{
    CompartmentRequest, CompartmentResponse, SignedVote, ToConfirmation, ToPreparation,
};
pub use signature_cache::SignatureCache;
pub use statements::{Commit, Prepare, QuorumProof, Signable, Signed};
pub use troika_wire::ordering::Proposal;
pub use verifier::SignatureVerifier;
pub use view_change::{ViewChange, ViewChangeSet};
pub use voter::CompartmentSigner;
