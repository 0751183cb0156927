//! The trusted part's help to execution. It keeps no state, so it can answer on any thread.

use troika_trinx::Verifier;
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse};
use troika_wire::bundle::{BundleSeal, Genuine};
use troika_wire::{MacKey, Protocol};

use crate::keys::BundleTags;

pub struct RequestAuthenticator {
    bundle_tags: BundleTags,
    certificates: Verifier,
}

impl RequestAuthenticator {
    pub fn new(cluster_key: &MacKey, protocol: Protocol) -> Self {
        let (bundle_tags, certificates) =
            (BundleTags::new(cluster_key, protocol), Verifier::new(cluster_key));
        Self { bundle_tags, certificates }
    }

    pub fn answer(&self, call: AuthenticatorRequest) -> AuthenticatorResponse {
        match call {
            AuthenticatorRequest::CheckBundles(position, seals) => {
                let genuine = seals.iter().map(|seal| self.judge(seal));
                AuthenticatorResponse::Bundles(position, genuine.collect())
            }
            AuthenticatorRequest::Verify(number, members, certificates) => {
                let genuine =
                    certificates.iter().all(|one| self.certificates.verify(&members, one));
                AuthenticatorResponse::Verified(number, genuine)
            }
        }
    }

    fn judge(&self, seal: &BundleSeal) -> Genuine {
        if !self.bundle_tags.is_genuine(seal) {
            return Genuine::No;
        }
        self.bundle_tags.body_key(&seal.header.id).map_or(Genuine::Yes, Genuine::Encrypted)
    }
}
