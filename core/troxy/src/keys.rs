//! Troxy's three uses of the cluster's key: bundles, stamps and tokens.

use troika_wire::boundary::{BundleVerdicts, CheckBundles};
use troika_wire::bundle::{BundleHeader, BundleSeal};
use troika_wire::envelope::Credential;
use troika_wire::{Digest, MacKey, Membership, NodeId, Tag};

/// Tells execution which bundles a member's Troxy made. It has no state, so all nodes agree.
pub struct BundleChecker {
    key: MacKey,
    members: Membership,
}

impl BundleChecker {
    pub fn new(cluster_key: &MacKey, members: &Membership) -> Self {
        Self { key: cluster_key.derive("bundle"), members: members.clone() }
    }

    pub fn check(&self, CheckBundles { order, seals }: &CheckBundles) -> BundleVerdicts {
        let genuine = seals.iter().map(|seal| self.is_genuine(seal)).collect();
        BundleVerdicts { order: *order, genuine }
    }

    pub(crate) fn tag(&self, header: &BundleHeader) -> Tag {
        self.key.tag(header)
    }

    pub(crate) fn is_genuine(&self, BundleSeal { header, tag }: &BundleSeal) -> bool {
        self.members.incarnation(header.id.origin) == Some(header.id.incarnation)
            && self.key.verify(header, tag)
    }
}

/// A stamp says that one node's replica gave this receipt to its Troxy, and nothing more.
pub(crate) struct Stamps {
    key: MacKey,
    members: Membership,
}

impl Stamps {
    pub fn new(cluster_key: &MacKey, members: &Membership) -> Self {
        Self { key: cluster_key.derive("stamp"), members: members.clone() }
    }

    pub fn stamp(&self, node: NodeId, receipt: Digest) -> Tag {
        self.key.tag(&(node, self.members.incarnation(node), receipt))
    }

    pub fn is_genuine(&self, node: NodeId, receipt: Digest, stamp: &Tag) -> bool {
        self.key.verify(&(node, self.members.incarnation(node), receipt), stamp)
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
