//! The MACs of bundles, receipts and read indexes, which derive from the term's cluster key, and
//! the keyed hash of tokens, whose key is the same in every term.

use std::marker::PhantomData;

use serde::Serialize;
use troika_wire::bundle::{BodyKey, BundleHeader, BundleId, TaggedHeader};
use troika_wire::envelope::Credential;
use troika_wire::{Digest, MacKey, NodeId, Protocol, Tag};

use crate::messages::ReadIndex;

/// A tag proves that some Troxy made the bundle. Execution checks whether that Troxy is a member.
pub(crate) struct BundleTags {
    tags: MacKey,
    bodies: Option<MacKey>,
}

impl BundleTags {
    pub fn new(cluster_key: &MacKey, protocol: Protocol) -> Self {
        let bodies = protocol.encrypts_bundles().then(|| cluster_key.derive("bundle-body"));
        Self { tags: cluster_key.derive("bundle"), bodies }
    }

    /// Returns `None` if the protocol does not encrypt bundles. Bundle ids are never reused.
    pub fn body_key(&self, id: &BundleId) -> Option<BodyKey> {
        self.bodies.as_ref().map(|bodies| BodyKey(bodies.tag(id)))
    }

    pub fn tag(&self, header: &BundleHeader) -> Tag {
        self.tags.tag(header)
    }

    pub fn verify(&self, TaggedHeader { header, tag }: &TaggedHeader) -> bool {
        self.tags.verify(header, tag)
    }
}

/// MACs by which a node's Troxy authenticates values of one type.
pub(crate) struct NodeMacs<T>(MacKey, PhantomData<T>);

/// A receipt's MAC proves only that an admitted replica gave this receipt to its Troxy.
pub(crate) fn receipt_macs(cluster_key: &MacKey) -> NodeMacs<Digest> {
    // This label and the next only make the keys differ. They have no other meaning.
    NodeMacs(cluster_key.derive("stamp"), PhantomData)
}

pub(crate) fn read_index_macs(cluster_key: &MacKey) -> NodeMacs<ReadIndex> {
    NodeMacs(cluster_key.derive("mark"), PhantomData)
}

impl<T: Serialize> NodeMacs<T> {
    pub fn tag(&self, node: NodeId, value: &T) -> Tag {
        self.0.tag(&(node, value))
    }

    pub fn verify(&self, node: NodeId, value: &T, tag: &Tag) -> bool {
        self.0.verify(&(node, value), tag)
    }
}

/// Hashes a token into a credential, which replicas can compare but cannot reverse.
#[derive(Clone)]
pub struct Credentials {
    key: MacKey,
    owner_token: Digest,
}

impl Credentials {
    /// `owner_token` is the SHA-256 of the owner's token.
    pub fn new(key: MacKey, owner_token: Digest) -> Self {
        Self { key, owner_token }
    }

    pub fn from_token(&self, token: &[u8]) -> Credential {
        let digest = Digest::of_bytes(token);
        if digest == self.owner_token { self.owner() } else { self.key.tag(&digest) }
    }

    /// For a certificate that the cluster has issued, in DER. Only a client that has proved that it
    /// has the key may get this or the next.
    pub fn from_certificate(&self, certificate: &[u8]) -> Credential {
        self.key.tag(&("certificate", Digest::of_bytes(certificate)))
    }

    /// For any certificate with this common name from the CA with this name and key.
    pub fn from_subject(&self, subject: &str, issuer: &[u8]) -> Credential {
        self.key.tag(&("subject", Digest::of_bytes(issuer), subject))
    }

    /// Independent of the owner's token, so the token can change without involving the replicas.
    pub fn owner(&self) -> Credential {
        self.key.tag("owner")
    }
}
