//! Verifies bundles and certificates for the execution stage. It is stateless, so it can run on any
//! thread.

use troika_trinx::CertificateVerifier;
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse};
use troika_wire::bundle::{BundleVerdict, TaggedHeader};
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
            AuthenticatorRequest::CheckBundles(position, headers) => {
                let verified = headers.iter().map(|tagged| self.verify_bundle(tagged));
                AuthenticatorResponse::Bundles(position, verified.collect())
            }
            AuthenticatorRequest::Verify(number, members, certificates) => {
                let verified =
                    certificates.iter().all(|one| self.certificates.verify(&members, one));
                AuthenticatorResponse::Verified(number, verified)
            }
        }
    }

    fn verify_bundle(&self, tagged: &TaggedHeader) -> BundleVerdict {
        if !self.bundle_tags.verify(tagged) {
            return BundleVerdict::Forged;
        }
        let key = self.bundle_tags.body_key(&tagged.header.id);
        key.map_or(BundleVerdict::Authentic, BundleVerdict::Encrypted)
    }
}
