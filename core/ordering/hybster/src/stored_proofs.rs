//! Encodes the proofs stored with batches and checkpoints, and validates them after a cold start.

use troika_wire::ReplicaContext;
use troika_wire::codec::{decode, encode};
use troika_wire::counters::Certificate;
use troika_wire::ordering::FromOrdering;

use crate::messages::{CheckpointProof, Decision, PillarMessage, Prepare};
use crate::validation::validate;

pub(crate) fn committed(Decision { prepare, commits, batch }: &Decision) -> FromOrdering {
    let proof = encode(&(prepare, commits)).into();
    FromOrdering::Committed(prepare.proposal.order, batch.clone(), proof)
}

pub(crate) fn stable(proof: &CheckpointProof) -> FromOrdering {
    FromOrdering::Stable(proof.checkpoint, encode(&proof.votes).into())
}

/// Validates a stored proof. Returns the certificates that TrInX must still verify, or `None` if
/// the proof is malformed.
pub fn audit(context: &ReplicaContext, claim: &FromOrdering) -> Option<Vec<Certificate>> {
    let (pillar, message) = match claim {
        FromOrdering::Committed(order, batch, proof) => {
            let (prepare, commits): (Prepare, _) = decode(proof).ok()?;
            let decision = Decision { prepare, commits, batch: batch.clone() };
            (prepare.proposal.order == *order)
                .then_some((context.pillar_of(*order), PillarMessage::Decision(decision)))?
        }
        FromOrdering::Stable(checkpoint, proof) => {
            let proof = CheckpointProof { checkpoint: *checkpoint, votes: decode(proof).ok()? };
            (0, PillarMessage::CheckpointProof(proof))
        }
    };
    validate(context, pillar, context.me, &message).ok()
}
