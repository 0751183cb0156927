//! State common to all compartments: the signing key and the latest verified epoch.

use troika_wire::epoch::{EpochCertificate, MemberKeys};
use troika_wire::keyring::Keyring;
use troika_wire::{Epoch, ReplicaContext};

use crate::{
    CompartmentKey, CompartmentSignature, Signable, SignatureCache, SignatureVerifier, Signed,
};

#[derive(Clone)]
pub struct CompartmentSigner {
    key: CompartmentKey,
    keyring: Keyring,
    member_keys: MemberKeys,
    verifier: SignatureVerifier,
}

impl CompartmentSigner {
    /// The signer signs nothing until it has entered an epoch.
    pub fn new(
        key: CompartmentKey,
        keyring: Keyring,
        context: &ReplicaContext,
        member_keys: &MemberKeys,
        cache: SignatureCache,
    ) -> Self {
        let context =
            ReplicaContext::new(context.me, keyring.incarnation(), member_keys, context.settings);
        let verifier = SignatureVerifier { context, cache };
        Self { key, keyring, member_keys: member_keys.clone(), verifier }
    }

    pub fn verifier(&self) -> &SignatureVerifier {
        &self.verifier
    }

    pub fn context(&self) -> &ReplicaContext {
        &self.verifier.context
    }

    pub fn epoch(&self) -> Epoch {
        self.context().epoch()
    }

    /// Enters the epoch if it is certified, is later than the current one, and includes this
    /// incarnation. Returns whether it did.
    pub fn enter_epoch(&mut self, certificate: &EpochCertificate) -> bool {
        let members = certificate.members();
        let is_valid = members.epoch() > self.epoch()
            && members.includes(self.context().me, self.context().incarnation)
            && certificate.start.successor.is_none()
            && self.member_keys.verify(certificate);
        if is_valid {
            self.verifier.context.members = members.clone();
        }
        is_valid
    }

    pub fn sign<T: Signable>(&self, statement: T) -> Option<Signed<T>> {
        let message = self.context().is_member().then(|| statement.digest(self.epoch()))?;
        let signature = self.key.sign(&message);
        self.verifier.cache.record_own(&self.key.public(), &message, &signature);
        let by = CompartmentSignature { node: self.context().me, keyring: self.keyring, signature };
        Some(Signed { statement, by })
    }
}
