//! Troxy's uses of the cluster's key: bundles, stamps and marks. Tokens have a key that lasts longer.

use std::marker::PhantomData;

use serde::Serialize;
use troika_wire::bundle::{BodyKey, BundleHeader, BundleId, BundleSeal};
use troika_wire::envelope::Credential;
use troika_wire::{Digest, MacKey, NodeId, Protocol, Tag};

use crate::messages::ReadIndex;

/// A tag says that some Troxy made the bundle. Execution decides whether that one is a member.
pub(crate) struct BundleTags {
    tags: MacKey,
    bodies: Option<MacKey>,
}

impl BundleTags {
    pub fn new(cluster_key: &MacKey, protocol: Protocol) -> Self {
        let bodies = protocol.encrypts_bundles().then(|| cluster_key.derive("bundle-body"));
        Self { tags: cluster_key.derive("bundle"), bodies }
    }

    /// Nothing where bodies go in the clear. No Troxy gives two bundles one id.
    pub fn body_key(&self, id: &BundleId) -> Option<BodyKey> {
        self.bodies.as_ref().map(|bodies| BodyKey(bodies.tag(id)))
    }

    pub fn tag(&self, header: &BundleHeader) -> Tag {
        self.tags.tag(header)
    }

    pub fn is_genuine(&self, BundleSeal { header, tag }: &BundleSeal) -> bool {
        self.tags.verify(header, tag)
    }
}

/// Tags by which a node's Troxy vouches for one kind of value.
pub(crate) struct Vouchers<T>(MacKey, PhantomData<T>);

/// A stamp says that an admitted replica gave this receipt to its Troxy, and nothing more.
pub(crate) fn stamps(cluster_key: &MacKey) -> Vouchers<Digest> {
    Vouchers(cluster_key.derive("stamp"), PhantomData)
}

pub(crate) fn marks(cluster_key: &MacKey) -> Vouchers<ReadIndex> {
    Vouchers(cluster_key.derive("mark"), PhantomData)
}

impl<T: Serialize> Vouchers<T> {
    pub fn tag(&self, node: NodeId, value: &T) -> Tag {
        self.0.tag(&(node, value))
    }

    pub fn is_genuine(&self, node: NodeId, value: &T, tag: &Tag) -> bool {
        self.0.verify(&(node, value), tag)
    }
}

/// Turns a token into what replicas compare, from which they cannot get the token back.
#[derive(Clone)]
pub struct Credentials {
    key: MacKey,
    owner_token: Digest,
}

impl Credentials {
    /// `owner_token` is its SHA-256.
    pub fn new(key: MacKey, owner_token: Digest) -> Self {
        Self { key, owner_token }
    }

    pub fn of_token(&self, token: &[u8]) -> Credential {
        let digest = Digest::of_bytes(token);
        if digest == self.owner_token { self.owner() } else { self.key.tag(&digest) }
    }

    /// The same whatever the owner's token is, so that can change without the replicas knowing.
    pub fn owner(&self) -> Credential {
        self.key.tag("owner")
    }
}
