//! Troxy's uses of the cluster's key: bundles, stamps, marks and tokens.

use troika_wire::bundle::{BundleHeader, BundleSeal};
use troika_wire::envelope::Credential;
use troika_wire::{Digest, MacKey, NodeId, Tag};

use crate::messages::Mark;

/// A tag says that some Troxy made the bundle. Execution decides whether that one is a member.
pub(crate) struct BundleTags(MacKey);

impl BundleTags {
    pub fn new(cluster_key: &MacKey) -> Self {
        Self(cluster_key.derive("bundle"))
    }

    pub fn tag(&self, header: &BundleHeader) -> Tag {
        self.0.tag(header)
    }

    pub fn is_genuine(&self, BundleSeal { header, tag }: &BundleSeal) -> bool {
        self.0.verify(header, tag)
    }
}

/// A stamp says that an admitted replica gave this receipt to its Troxy, and nothing more.
pub(crate) struct Stamps(MacKey);

impl Stamps {
    pub fn new(cluster_key: &MacKey) -> Self {
        Self(cluster_key.derive("stamp"))
    }

    pub fn stamp(&self, node: NodeId, receipt: Digest) -> Tag {
        self.0.tag(&(node, receipt))
    }

    pub fn is_genuine(&self, node: NodeId, receipt: Digest, stamp: &Tag) -> bool {
        self.0.verify(&(node, receipt), stamp)
    }
}

/// A tag says that a node's Troxy gave this answer to a probe.
pub(crate) struct Marks(MacKey);

impl Marks {
    pub fn new(cluster_key: &MacKey) -> Self {
        Self(cluster_key.derive("mark"))
    }

    pub fn tag(&self, node: NodeId, mark: &Mark) -> Tag {
        self.0.tag(&(node, mark))
    }

    pub fn is_genuine(&self, node: NodeId, mark: &Mark, tag: &Tag) -> bool {
        self.0.verify(&(node, mark), tag)
    }
}

/// Turns a token into what replicas compare, from which they cannot get the token back.
#[derive(Clone)]
pub struct Credentials(MacKey);

impl Credentials {
    pub fn new(cluster_key: &MacKey) -> Self {
        Self(cluster_key.derive("token"))
    }

    pub fn of_token(&self, token: &[u8]) -> Credential {
        self.of_token_digest(Digest::of_bytes(token))
    }

    /// For a token that is registered without being revealed.
    pub fn of_token_digest(&self, digest: Digest) -> Credential {
        self.0.tag(&digest)
    }
}
