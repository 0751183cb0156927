//! Checks signatures against the members of one epoch.

use troika_wire::keyring::Role;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, ReplicaContext, View};

use crate::{Endorsement, Memo, Proven, Signed, Statement};

#[derive(Clone)]
pub struct Verifier {
    pub seat: ReplicaContext,
    pub memo: Memo,
}

impl Verifier {
    pub fn is_signed<T: Statement>(&self, signed: &Signed<T>) -> bool {
        self.holds(T::SIGNER, &signed.statement.digest(self.seat.members.epoch()), &signed.by)
    }

    pub fn is_signed_by_leader<T: Statement>(&self, signed: &Signed<T>, view: View) -> bool {
        signed.by.node == self.seat.members.leader(view) && self.is_signed(signed)
    }

    pub fn is_proven<T: Statement>(&self, Proven { statement, by }: &Proven<T>) -> bool {
        let message = statement.digest(self.seat.members.epoch());
        let signed = by.iter().map(|one| (one.keyring.key_of(T::SIGNER), one.signature));
        self.is_quorum(by.iter())
            && by.iter().all(|one| self.is_member(one))
            && self.memo.verify_all(&message, &signed.collect::<Vec<_>>())
    }

    pub fn is_stable(&self, proof: &Proven<Checkpoint>) -> bool {
        (proof.statement == self.seat.members.base() && proof.by.is_empty())
            || self.is_proven(proof)
    }

    /// Whether they name as many nodes as are needed, each once. It checks no signature.
    pub(crate) fn is_quorum<'a>(&self, by: impl ExactSizeIterator<Item = &'a Endorsement>) -> bool {
        by.len() == self.seat.ordering_quorum() && by.is_sorted_by(|a, b| a.node < b.node)
    }

    fn holds(&self, role: Role, message: &Digest, by: &Endorsement) -> bool {
        self.is_member(by) && self.memo.verify(&by.keyring.key_of(role), message, &by.signature)
    }

    fn is_member(&self, by: &Endorsement) -> bool {
        self.seat.members.includes(by.node, by.keyring.incarnation())
    }
}
