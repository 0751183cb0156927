//! The Execution compartment's share of the protocol. It stands between the broker and the state
//! machine, lets in only what a quorum has signed, and signs the checkpoints that go out.

use troika_wire::codec::decode;
use troika_wire::counters::Certificate;
use troika_wire::ordering::{Checkpoint, FromOrdering, LaneInput, ToOrdering};
use troika_wire::{Epoch, OrderNumber, ReplicaContext};

use crate::{Answer, Commit, Memo, Proven, Signed, Verifier, Voter};

pub struct Gate {
    voter: Voter,
    stable: OrderNumber,
}

impl Gate {
    pub fn new(voter: Voter) -> Self {
        Self { voter, stable: 0 }
    }

    /// From the state machine to the broker.
    pub fn pass_on(
        &mut self,
        message: ToOrdering,
    ) -> Option<LaneInput<Signed<Checkpoint>, Answer>> {
        match &message {
            ToOrdering::Checkpoint(own) => return self.voter.sign(*own).map(LaneInput::Sibling),
            ToOrdering::Enter(certificate) if self.voter.enter(certificate) => {
                self.stable = certificate.members().base().order;
            }
            _ => {}
        }
        Some(LaneInput::Node(message))
    }

    /// Whether the state machine may have what the broker has sent.
    pub fn admits(&mut self, epoch: Epoch, claim: &FromOrdering) -> bool {
        let (order, is_checkpoint) = match claim {
            FromOrdering::Committed(order, ..) => (*order, false),
            FromOrdering::Stable(checkpoint, _) => (checkpoint.order, true),
        };
        let holds = epoch == self.voter.epoch()
            && order > self.stable
            && is_proven(self.voter.verifier(), claim);
        if holds && is_checkpoint {
            self.stable = order;
        }
        holds
    }
}

/// SplitBFT's [`troika_wire::ordering::Audit`]. Signatures leave the trusted part nothing to check.
pub fn audit(seat: &ReplicaContext, claim: &FromOrdering) -> Option<Vec<Certificate>> {
    is_proven(&Verifier { seat: seat.clone(), memo: Memo::alone() }, claim).then(Vec::new)
}

fn is_proven(verifier: &Verifier, claim: &FromOrdering) -> bool {
    match claim {
        FromOrdering::Committed(order, batch, proof) => {
            decode(proof).is_ok_and(|proof: Proven<Commit>| {
                let Commit(proposal) = proof.statement;
                (proposal.order, proposal.batch) == (*order, batch.digest())
                    && batch.is_within_limits()
                    && verifier.is_proven(&proof)
            })
        }
        FromOrdering::Stable(checkpoint, proof) => {
            decode(proof).is_ok_and(|by| verifier.is_proven(&Proven { statement: *checkpoint, by }))
        }
    }
}
