//! HMAC-SHA-256. Keys are secret, and tags travel everywhere.

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::codec;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag(#[serde(with = "codec::byte_array")] pub [u8; 32]);

impl std::fmt::Debug for Tag {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Tag")
    }
}

/// A key with its padding already hashed, which halves the cost of a short message.
#[derive(Clone)]
pub struct MacKey(Hmac<Sha256>);

impl MacKey {
    pub fn new(secret: &[u8; 32]) -> Self {
        let mut block = [0; 64];
        block[..32].copy_from_slice(secret);
        Self(Hmac::new(&block.into()))
    }

    /// An independent key for one purpose.
    #[must_use]
    pub fn derive(&self, purpose: &str) -> Self {
        Self::new(&self.tag(purpose).0)
    }

    pub fn tag<T: Serialize + ?Sized>(&self, value: &T) -> Tag {
        Tag(self.absorb(value).finalize().into_bytes().into())
    }

    /// Compares in constant time.
    pub fn verify<T: Serialize + ?Sized>(&self, value: &T, tag: &Tag) -> bool {
        self.absorb(value).verify_slice(&tag.0).is_ok()
    }

    fn absorb<T: Serialize + ?Sized>(&self, value: &T) -> Hmac<Sha256> {
        let mac = self.0.clone();
        match postcard::to_slice(value, &mut [0; 160]) {
            Ok(short) => mac.chain_update(short),
            Err(_) => mac.chain_update(codec::encode(value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_rfc_4231_case_2() {
        let mut secret = [0; 32];
        secret[..4].copy_from_slice(b"Jefe");
        let tag = MacKey::new(&secret).tag(b"what do ya want for nothing?");
        assert_eq!(
            hex::encode(tag.0),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }

    #[test]
    fn covers_all_of_a_long_value() {
        let key = MacKey::new(&[1; 32]);
        let mut value = vec![0u8; 1000];
        let tag = key.tag(&value);
        assert!(key.verify(&value, &tag));
        assert!(!key.derive("other").verify(&value, &tag));
        value[999] = 1;
        assert!(!key.verify(&value, &tag));
    }
}
