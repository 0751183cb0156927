//! The proofs that go to disk with batches and checkpoints, and checking them after a cold start.

use troika_wire::ReplicaContext;
use troika_wire::codec::{decode, encode};
use troika_wire::counters::Certificate;
use troika_wire::ordering::FromOrdering;

use crate::messages::{CheckpointProof, Decision, Message, Prepare};
use crate::roles::Roles;
use crate::scrutiny::scrutinize;

pub(crate) fn committed(Decision { prepare, commits, batch }: &Decision) -> FromOrdering {
    FromOrdering::Committed(
        prepare.proposal.order,
        batch.clone(),
        encode(&(prepare, commits)).into(),
    )
}

pub(crate) fn stable(proof: &CheckpointProof) -> FromOrdering {
    FromOrdering::Stable(proof.checkpoint, encode(&proof.votes).into())
}

/// Hybster's [`troika_wire::ordering::Audit`].
pub fn audit(seat: &ReplicaContext, claim: &FromOrdering) -> Option<Vec<Certificate>> {
    let (pillar, message) = match claim {
        FromOrdering::Committed(order, batch, proof) => {
            let (prepare, commits): (Prepare, _) = decode(proof).ok()?;
            let decision = Decision { prepare, commits, batch: batch.clone() };
            (prepare.proposal.order == *order)
                .then_some((seat.pillar_of(*order), Message::Decision(decision)))?
        }
        FromOrdering::Stable(checkpoint, proof) => {
            let proof = CheckpointProof { checkpoint: *checkpoint, votes: decode(proof).ok()? };
            (0, Message::CheckpointProof(proof))
        }
    };
    scrutinize(seat, pillar, seat.me, &message).ok()
}
