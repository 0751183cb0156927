//! The binary encoding: postcard, with no trailing bytes allowed.

use postcard::ser_flavors::{Flavor, Size};
use serde::{Deserialize, Serialize};

/// Sent in every peer handshake. Nodes with different formats refuse to connect.
pub const WIRE_FORMAT: u16 = 2;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("malformed message: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("malformed message: {0} bytes follow its end")]
    Trailing(usize),
}

/// Measures the size first, which is cheaper than growing and leaves no spare capacity.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(encoded_len(value));
    encode_into(value, &mut bytes);
    bytes
}

pub fn encoded_len<T: Serialize + ?Sized>(value: &T) -> usize {
    postcard::serialize_with_flavor(value, Size::default()).unwrap_or(0)
}

pub fn encode_into<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    // Writing to memory fails only for a sequence of unknown length, and no message has one.
    let written = postcard::serialize_with_flavor(value, Appending(bytes));
    debug_assert!(written.is_ok());
}

struct Appending<'a>(&'a mut Vec<u8>);

impl Flavor for Appending<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    /// Most numbers take one byte, which is not worth a call to `memcpy`.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        (_, rest) => Err(DecodeError::Trailing(rest.len())),
    }
}

/// The value that these bytes begin with, and the bytes after it.
pub fn decode_prefix<'a, T: Deserialize<'a>>(
    bytes: &'a [u8],
) -> Result<(T, &'a [u8]), DecodeError> {
    Ok(postcard::take_from_bytes(bytes)?)
}

/// The items of an encoded list, one at a time, up to the first that is malformed.
pub fn decode_each<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> impl Iterator<Item = T> {
    let mut source = postcard::Deserializer::from_bytes(bytes);
    let length = usize::deserialize(&mut source).unwrap_or(0);
    (0..length).map_while(move |_| T::deserialize(&mut source).ok()).fuse()
}

/// Fixed-size byte arrays: hex in JSON, one run of bytes on the wire.
pub mod byte_array {
    use serde::de::{Error, Visitor};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer, const N: usize>(
        bytes: &[u8; N],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&hex::encode(bytes))
        } else {
            serializer.serialize_bytes(bytes)
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>, const N: usize>(
        deserializer: D,
    ) -> Result<[u8; N], D::Error> {
        if !deserializer.is_human_readable() {
            return deserializer.deserialize_bytes(Exactly::<N>);
        }
        let mut bytes = [0; N];
        hex::decode_to_slice(String::deserialize(deserializer)?, &mut bytes)
            .map_err(|_| Error::custom(format_args!("expected {} hex digits", 2 * N)))?;
        Ok(bytes)
    }

    struct Exactly<const N: usize>;

    impl<const N: usize> Visitor<'_> for Exactly<N> {
        type Value = [u8; N];

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            write!(formatter, "{N} bytes")
        }

        fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<[u8; N], E> {
            bytes.try_into().map_err(|_| E::invalid_length(bytes.len(), &self))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Digest;

    #[test]
    fn refuses_truncated_and_padded_messages() {
        let mut bytes = encode(&(7u64, Digest::of_bytes(b"page")));
        assert_eq!(decode::<(u64, Digest)>(&bytes).unwrap(), (7, Digest::of_bytes(b"page")));
        assert!(matches!(decode::<(u64, Digest)>(&bytes[..20]), Err(DecodeError::Malformed(_))));
        bytes.push(0);
        assert!(matches!(decode::<(u64, Digest)>(&bytes), Err(DecodeError::Trailing(1))));
    }

    #[test]
    fn a_truncated_list_yields_its_complete_items() {
        let bytes = encode(&vec!["a", "", "ccc"]);
        let items = |length| decode_each::<&str>(&bytes[..length]).collect::<Vec<_>>();
        assert_eq!(items(bytes.len()), ["a", "", "ccc"]);
        assert_eq!(items(bytes.len() - 1), ["a", ""]);
        assert!(items(0).is_empty());
    }

    #[test]
    fn writes_what_postcard_writes() {
        let value = (0u8, 127u64, 128u64, u64::MAX, "", "a", Some(Digest::of_bytes(b"page")));
        assert_eq!(encode(&value), postcard::to_stdvec(&value).unwrap());
    }

    #[test]
    fn a_claimed_length_allocates_nothing() {
        assert!(decode::<Vec<Digest>>(&encode(&(u64::MAX >> 1))).is_err());
    }
}
