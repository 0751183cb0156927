//! SHA-256 digests, separated by domain.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::codec;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Digest(
    #[serde(with = "codec::byte_array")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub [u8; 32],
);

impl Digest {
    /// Plain SHA-256, for bytes whose meaning is fixed by the message that names the digest.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of a value's encoding. No two kinds of value share a `domain`.
    pub fn of<T: Serialize + ?Sized>(domain: &str, value: &T) -> Self {
        let mut bytes = Vec::with_capacity(192);
        codec::encode_into(&(domain, value), &mut bytes);
        Self::of_bytes(&bytes)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hex::encode(&self.0[..4]))
    }
}

/// Plain SHA-256, computed incrementally.
#[derive(Clone, Default)]
pub struct StreamDigest(Sha256);

impl StreamDigest {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

/// Builds a digest without copying its input. At most one part may vary in length.
pub struct Hasher(Sha256);

impl Hasher {
    pub fn new(domain: &str) -> Self {
        Self(Sha256::new()).with(&[domain.len() as u8]).with(domain.as_bytes())
    }

    #[must_use]
    pub fn with(mut self, bytes: &[u8]) -> Self {
        self.0.update(bytes);
        self
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}
