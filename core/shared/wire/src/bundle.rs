//! Bundles, in which Troxy groups its clients' requests, and batches, in which the leader groups
//! bundles.

use std::sync::Arc;

use bytes::Bytes;
use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::decode;
use crate::envelope::{Credential, IdempotencyKey, Request};
use crate::limits::{BATCH_BUNDLES_MAX, BATCH_BYTES_MAX};
use crate::{Digest, Epoch, Hasher, Incarnation, NodeId, Tag};

/// An upper bound on what a bundle's header and tag add to its body.
pub const BUNDLE_OVERHEAD_BYTES: usize = 90;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BundleId {
    pub origin: NodeId,
    pub incarnation: Incarnation,
    pub sequence: u64,
}

/// Everything that a bundle's tag covers. It suffices to verify a bundle or to tell two apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BundleHeader {
    pub id: BundleId,
    /// The epoch that the sending Troxy was in.
    pub epoch: Epoch,
    /// The origin's lowest unanswered sequence number. Nothing below it will be sent again.
    pub sequence_min: u64,
    pub body: Digest,
}

/// A header and its MAC, which is all that the trusted part needs to verify a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaggedHeader {
    pub header: BundleHeader,
    pub tag: Tag,
}

/// The trusted part's verdict on a bundle. The first two variants encode like `false` and `true`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BundleVerdict {
    Forged,
    Authentic,
    /// The key is logged with the batch, so a replay needs no secret of that term.
    Encrypted(BodyKey),
}

/// The key for exactly one bundle's body. The bundle's tag authenticates the ciphertext.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyKey(pub Tag);

impl BodyKey {
    /// Encrypts or decrypts the body.
    pub fn apply(&self, body: impl Into<Vec<u8>>) -> Bytes {
        let mut body = body.into();
        ChaCha20::new(&self.0.0.into(), &[0; 12].into()).apply_keystream(&mut body);
        body.into()
    }
}

/// A bundle's decoded body. Troxy encodes `Requests` incrementally, so it must stay first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BundleContents {
    Requests(Vec<Request>),
    /// The origin's clock. It gets no reply.
    Clock(UnixMs),
    /// A request to be admitted, from an incarnation that is not a member. It gets no reply.
    Admission(AdmissionRequest, UnixMs),
}

pub type UnixMs = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdmissionRequest {
    pub replaces: Incarnation,
    /// The applicant has promised to vote in no earlier epoch.
    pub epoch_min: Epoch,
}

/// [`BundleContents::Requests`], with the operations borrowed instead of copied.
#[derive(Deserialize)]
enum RequestsInPlace<'a> {
    Requests(#[serde(borrow)] Vec<RequestInPlace<'a>>),
}

type RequestInPlace<'a> = (Option<Credential>, &'a [u8], Option<Box<IdempotencyKey>>);

/// Encoded [`BundleContents`]. The body's digest is computed when decoding, and never read from the
/// sender. Immutable, so a clone only copies a pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle(Arc<(TaggedHeader, Bytes)>);

impl Bundle {
    pub fn new(
        id: BundleId,
        epoch: Epoch,
        sequence_min: u64,
        body: Bytes,
        tag: impl FnOnce(&BundleHeader) -> Tag,
    ) -> Self {
        let header = BundleHeader { id, epoch, sequence_min, body: Digest::of_bytes(&body) };
        Self(Arc::new((TaggedHeader { header, tag: tag(&header) }, body)))
    }

    pub fn id(&self) -> BundleId {
        self.tagged().header.id
    }

    pub fn tagged(&self) -> &TaggedHeader {
        &self.0.0
    }

    pub fn body(&self) -> &Bytes {
        &self.0.1
    }

    /// `None` if the bundle is forged or malformed. Operations share the body's memory.
    pub fn contents(&self, verdict: &BundleVerdict) -> Option<BundleContents> {
        let body = match verdict {
            BundleVerdict::Forged => return None,
            BundleVerdict::Authentic => self.body(),
            BundleVerdict::Encrypted(key) => &key.apply(&self.body()[..]),
        };
        let Ok(RequestsInPlace::Requests(requests)) = decode(body) else {
            return decode(body).ok();
        };
        let share = |(credential, operation, idempotency_key)| Request {
            credential,
            operation: body.slice_ref(operation),
            idempotency_key,
        };
        Some(BundleContents::Requests(requests.into_iter().map(share).collect()))
    }

    pub fn size_bytes(&self) -> usize {
        self.body().len() + BUNDLE_OVERHEAD_BYTES
    }
}

impl Serialize for Bundle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let BundleHeader { id, epoch, sequence_min, .. } = self.tagged().header;
        (id, epoch, sequence_min, self.body(), self.tagged().tag).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bundle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (id, epoch, sequence_min, body, tag) = Deserialize::deserialize(deserializer)?;
        Ok(Self::new(id, epoch, sequence_min, body, |_| tag))
    }
}

/// The bundles decided at one order number. Immutable, so a clone only copies a pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Arc<(Digest, Vec<Bundle>)>);

impl Batch {
    pub fn new(bundles: Vec<Bundle>) -> Self {
        let digest = bundles.iter().fold(Hasher::new("batch"), |hasher, bundle| {
            let TaggedHeader { header, tag } = bundle.tagged();
            hasher
                .with(&[header.id.origin.0])
                .with(&header.id.incarnation.0)
                .with(&header.id.sequence.to_be_bytes())
                .with(&header.epoch.to_be_bytes())
                .with(&header.sequence_min.to_be_bytes())
                .with(&header.body.0)
                .with(&tag.0)
        });
        Self(Arc::new((digest.finish(), bundles)))
    }

    pub fn empty() -> Self {
        Self::new(Vec::new())
    }

    pub fn digest(&self) -> Digest {
        self.0.0
    }

    pub fn bundles(&self) -> &[Bundle] {
        &self.0.1
    }

    pub fn headers(&self) -> Vec<TaggedHeader> {
        self.bundles().iter().map(|bundle| *bundle.tagged()).collect()
    }

    pub fn size_bytes(&self) -> usize {
        self.bundles().iter().map(Bundle::size_bytes).sum()
    }

    pub fn is_within_limits(&self) -> bool {
        self.bundles().len() <= BATCH_BUNDLES_MAX && self.size_bytes() <= BATCH_BYTES_MAX
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bundles().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::codec::encode;

    #[test]
    fn contents_are_what_the_body_decodes_to() {
        let id = BundleId { origin: NodeId(1), incarnation: Incarnation([2; 16]), sequence: 3 };
        let bundle = |body: &[u8]| Bundle::new(id, 0, 0, body.to_vec().into(), |_| Tag([3; 32]));
        let key = BodyKey(Tag([8; 32]));
        let idempotency_key =
            Some(Box::new(IdempotencyKey { key: Digest([4; 32]), fingerprint: Digest([5; 32]) }));
        let requests = vec![
            Request::default(),
            Request { idempotency_key, ..Request::new(Some(Tag([6; 32])), "put") },
        ];
        for contents in [BundleContents::Requests(requests), BundleContents::Clock(7)] {
            let body = encode(&contents);
            let encrypted = bundle(&key.apply(body.clone()));
            assert_ne!(encrypted.body(), &body);
            assert_eq!(
                encrypted.contents(&BundleVerdict::Encrypted(key)).as_ref(),
                Some(&contents)
            );
            assert_eq!(bundle(&body).contents(&BundleVerdict::Authentic), Some(contents));
            assert_eq!(bundle(&body).contents(&BundleVerdict::Forged), None);
            assert_eq!(bundle(&body[..body.len() - 1]).contents(&BundleVerdict::Authentic), None);
        }
    }

    #[test]
    fn verdicts_that_were_logged_as_booleans_still_decode() {
        let logged = encode(&vec![true, false]);
        assert_eq!(
            decode::<Vec<BundleVerdict>>(&logged).unwrap(),
            [BundleVerdict::Authentic, BundleVerdict::Forged]
        );
    }

    proptest! {
        #[test]
        fn changing_any_byte_changes_the_batch_digest(
            body in proptest::collection::vec(any::<u8>(), 0..64),
            sequence: u64,
            position: prop::sample::Index,
            flip in 1u8..,
        ) {
            let id = BundleId { origin: NodeId(1), incarnation: Incarnation([2; 16]), sequence };
            let batch = Batch::new(vec![Bundle::new(id, sequence, sequence, body.into(), |_| Tag([3; 32]))]);
            let mut bytes = encode(&batch);
            prop_assert!(bytes.len() <= batch.size_bytes() + 1);
            prop_assert_eq!(&decode::<Batch>(&bytes).unwrap(), &batch);

            *position.get_mut(&mut bytes) ^= flip;
            prop_assert_ne!(decode::<Batch>(&bytes).ok().map(|b| b.digest()), Some(batch.digest()));
        }
    }
}
