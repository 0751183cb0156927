//! The trusted part's help to execution. It keeps no state, so it can answer on any thread.

use troika_trinx::Verifier;
use troika_wire::MacKey;
use troika_wire::boundary::{NotaryAnswer, NotaryCall};
use troika_wire::epoch::{NodeKey, Roster};

use crate::keys::BundleTags;

pub struct Notary {
    bundle_tags: BundleTags,
    certificates: Verifier,
    roster: Roster,
    node_key: NodeKey,
}

impl Notary {
    pub fn new(cluster_key: &MacKey, roster: &Roster, node_key: NodeKey) -> Self {
        let (bundle_tags, certificates) =
            (BundleTags::new(cluster_key), Verifier::new(cluster_key));
        Self { bundle_tags, certificates, roster: roster.clone(), node_key }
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
            // A signature is one replica's word. Only a quorum of them moves anything.
            NotaryCall::Sign(start) => {
                let signature = self.node_key.sign(&self.roster, &start);
                NotaryAnswer::Signed(start, signature)
            }
        }
    }
}
