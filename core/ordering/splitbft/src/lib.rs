//! SplitBFT: PBFT cut into compartments that trust neither each other nor their host. Of 3f+1
//! nodes, each kind of compartment may be faulty on f, and the host on all.
//!
//! Only what safety rests on is here. A broker gathers the signatures, keeps the batches and the
//! proofs, and hands a compartment a whole quorum at once, so each remembers only what it must
//! never go back on. docs/splitbft.md gives the argument.

mod calls;
mod confirmation;
mod gate;
mod keys;
mod memo;
mod preparation;
mod statements;
#[cfg(test)]
mod tests;
mod verifier;
mod view_change;
mod voter;

pub use calls::{Answer, Call, ToConfirmation, ToPreparation, Vote};
pub use confirmation::Confirmation;
pub use gate::{Gate, audit};
pub use keys::{Endorsement, NodeKeys, SecretKey};
pub use memo::Memo;
pub use preparation::Preparation;
pub use statements::{Commit, Prepare, Proven, Signed, Statement};
pub use troika_wire::ordering::Proposal;
pub use verifier::Verifier;
pub use view_change::{Dossier, ViewChange};
pub use voter::Voter;
