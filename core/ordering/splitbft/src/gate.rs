//! The Execution compartment's part of the protocol. It passes only quorum-signed input from the
//! broker to the state machine, and signs outgoing checkpoints.

use troika_wire::codec::decode;
use troika_wire::counters::Certificate;
use troika_wire::ordering::{Checkpoint, FromOrdering, LaneInput, ToOrdering};
use troika_wire::{Epoch, OrderNumber, ReplicaContext};

use crate::{
    Commit, CompartmentResponse, CompartmentSigner, QuorumProof, SignatureCache, SignatureVerifier,
    Signed,
};

pub struct ExecutionGate {
    signer: CompartmentSigner,
    stable: OrderNumber,
}

impl ExecutionGate {
    pub fn new(signer: CompartmentSigner) -> Self {
        Self { signer, stable: 0 }
    }

    /// Converts a message from the state machine into broker input, signing checkpoints.
    pub fn forward(
        &mut self,
        message: ToOrdering,
    ) -> Option<LaneInput<Signed<Checkpoint>, CompartmentResponse>> {
        match &message {
            ToOrdering::Checkpoint(own) => return self.signer.sign(*own).map(LaneInput::Lane),
            ToOrdering::Enter(certificate) if self.signer.enter_epoch(certificate) => {
                self.stable = certificate.members().base().order;
            }
            _ => {}
        }
        Some(LaneInput::Node(message))
    }

    /// Returns whether the broker's message may be passed to the state machine.
    pub fn accepts(&mut self, epoch: Epoch, claim: &FromOrdering) -> bool {
        let (order, is_checkpoint) = match claim {
            FromOrdering::Committed(order, ..) => (*order, false),
            FromOrdering::Stable(checkpoint, _) => (checkpoint.order, true),
        };
        let is_valid = epoch == self.signer.epoch()
            && order > self.stable
            && is_proven(self.signer.verifier(), claim);
        if is_valid && is_checkpoint {
            self.stable = order;
        }
        is_valid
    }
}

/// Verifies a stored proof. SplitBFT uses signatures, so no certificates remain for the trusted
/// part to verify.
pub fn audit(context: &ReplicaContext, claim: &FromOrdering) -> Option<Vec<Certificate>> {
    let verifier =
        SignatureVerifier { context: context.clone(), cache: SignatureCache::unshared() };
    is_proven(&verifier, claim).then(Vec::new)
}

fn is_proven(verifier: &SignatureVerifier, claim: &FromOrdering) -> bool {
    match claim {
        FromOrdering::Committed(order, batch, proof) => {
            decode(proof).is_ok_and(|proof: QuorumProof<Commit>| {
                let Commit(proposal) = proof.statement;
                (proposal.order, proposal.batch) == (*order, batch.digest())
                    && batch.is_within_limits()
                    && verifier.is_proven(&proof)
            })
        }
        FromOrdering::Stable(checkpoint, proof) => decode(proof)
            .is_ok_and(|by| verifier.is_proven(&QuorumProof { statement: *checkpoint, by })),
    }
}
