//! The trusted part's help to execution. It keeps no state, so it can answer on any thread.

use troika_trinx::Verifier;
use troika_wire::MacKey;
use troika_wire::boundary::{NotaryAnswer, NotaryCall};

use crate::keys::BundleTags;

pub struct Notary {
    bundle_tags: BundleTags,
    certificates: Verifier,
}

impl Notary {
    pub fn new(cluster_key: &MacKey) -> Self {
        let (bundle_tags, certificates) =
            (BundleTags::new(cluster_key), Verifier::new(cluster_key));
        Self { bundle_tags, certificates }
    }

    pub fn answer(&self, call: NotaryCall) -> NotaryAnswer {
        match call {
            NotaryCall::CheckBundles(position, seals) => {
                let genuine = seals.iter().map(|seal| self.bundle_tags.is_genuine(seal));
                NotaryAnswer::Bundles(position, genuine.collect())
            }
            NotaryCall::Verify(number, members, certificates) => {
                let genuine =
                    certificates.iter().all(|one| self.certificates.verify(&members, one));
                NotaryAnswer::Verified(number, genuine)
            }
        }
    }
}
