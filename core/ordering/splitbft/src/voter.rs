//! What every compartment has: its key, and the epoch that it has seen proven.

use troika_wire::epoch::{EpochCertificate, MemberKeys};
use troika_wire::keyring::Keyring;
use troika_wire::{Epoch, ReplicaContext};

use crate::{Endorsement, Memo, SecretKey, Signed, Statement, Verifier};

#[derive(Clone)]
pub struct Voter {
    key: SecretKey,
    keyring: Keyring,
    roster: MemberKeys,
    verifier: Verifier,
}

impl Voter {
    /// It signs nothing until it has entered an epoch.
    pub fn new(
        key: SecretKey,
        keyring: Keyring,
        seat: &ReplicaContext,
        roster: &MemberKeys,
        memo: Memo,
    ) -> Self {
        let seat = ReplicaContext::new(seat.me, keyring.incarnation(), roster, seat.settings);
        Self { key, keyring, roster: roster.clone(), verifier: Verifier { seat, memo } }
    }

    pub fn verifier(&self) -> &Verifier {
        &self.verifier
    }

    pub fn seat(&self) -> &ReplicaContext {
        &self.verifier.seat
    }

    pub fn epoch(&self) -> Epoch {
        self.seat().members.epoch()
    }

    /// Returns whether the epoch is proven, later than the last, and names this incarnation.
    pub fn enter(&mut self, certificate: &EpochCertificate) -> bool {
        let members = certificate.members();
        let is_valid = members.epoch() > self.epoch()
            && members.includes(self.seat().me, self.seat().incarnation)
            && certificate.start.successor.is_none()
            && self.roster.verify(certificate);
        if is_valid {
            self.verifier.seat.members = members.clone();
        }
        is_valid
    }

    pub fn sign<T: Statement>(&self, statement: T) -> Option<Signed<T>> {
        let message = self.seat().is_member().then(|| statement.digest(self.epoch()))?;
        let signature = self.key.sign(&message);
        self.verifier.memo.note_own(&self.key.public(), &message, &signature);
        let by = Endorsement { node: self.seat().me, keyring: self.keyring, signature };
        Some(Signed { statement, by })
    }
}
