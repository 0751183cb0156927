//! Verifies bundles and certificates for the execution stage. It is stateless, so it can run on any
//! thread.

use troika_trinx::CertificateVerifier;
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse};
use troika_wire::bundle::{BundleSeal, BundleVerdict};
use troika_wire::{MacKey, Protocol};

use crate::keys::BundleTags;

pub struct RequestAuthenticator {
    bundle_tags: BundleTags,
    certificates: CertificateVerifier,
}

impl RequestAuthenticator {
    pub fn new(cluster_key: &MacKey, protocol: Protocol) -> Self {
        let certificates = CertificateVerifier::new(cluster_key);
        Self { bundle_tags: BundleTags::new(cluster_key, protocol), certificates }
    }

    pub fn handle_request(&self, request: AuthenticatorRequest) -> AuthenticatorResponse {
        match request {
            AuthenticatorRequest::CheckBundles(position, seals) => {
                let verified = seals.iter().map(|seal| self.verify_seal(seal));
                AuthenticatorResponse::Bundles(position, verified.collect())
            }
            AuthenticatorRequest::Verify(number, members, certificates) => {
                let verified =
                    certificates.iter().all(|one| self.certificates.verify(&members, one));
                AuthenticatorResponse::Verified(number, verified)
            }
        }
    }

    fn verify_seal(&self, seal: &BundleSeal) -> BundleVerdict {
        if !self.bundle_tags.verify(seal) {
            return BundleVerdict::Forged;
        }
        let key = self.bundle_tags.body_key(&seal.header.id);
        key.map_or(BundleVerdict::Authentic, BundleVerdict::Encrypted)
    }
}
