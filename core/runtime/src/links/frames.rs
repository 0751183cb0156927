//! A frame is a message's length in four bytes, big-endian, and then the message.

use anyhow::ensure;
use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_wire::codec;
use troika_wire::limits::FRAME_BYTES_MAX;

const LENGTH_BYTES: usize = 4;

/// Replaces the contents of `frame`.
pub fn encode(message: &impl Serialize, frame: &mut Vec<u8>) {
    frame.clear();
    frame.extend_from_slice(&[0; LENGTH_BYTES]);
    codec::encode_into(message, frame);
    let length = frame.len() - LENGTH_BYTES;
    frame[..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    if length > FRAME_BYTES_MAX {
        tracing::error!("not sending a message of {length} bytes");
        frame.clear();
    }
}

/// Takes the first message out of `buffer`, if all of it is there.
pub fn decode<M: DeserializeOwned>(buffer: &mut BytesMut) -> anyhow::Result<Option<M>> {
    let Some((length, rest)) = buffer.split_first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    ensure!(length <= FRAME_BYTES_MAX, "a frame of {length} bytes is too large");
    let Some(bytes) = rest.get(..length) else { return Ok(None) };
    let message = codec::decode(bytes)?;
    buffer.advance(LENGTH_BYTES + length);
    Ok(Some(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_taken_only_when_whole() {
        let (mut frame, mut buffer) = (Vec::new(), BytesMut::new());
        encode(&"hello", &mut frame);
        let taken = frame.iter().map(|byte| {
            buffer.extend_from_slice(&[*byte]);
            decode::<String>(&mut buffer).unwrap()
        });
        assert_eq!(taken.flatten().collect::<Vec<_>>(), ["hello"]);
        assert!(buffer.is_empty());
    }

    #[test]
    fn an_oversized_or_malformed_frame_is_an_error() {
        assert!(decode::<String>(&mut BytesMut::from(&[255, 0, 0, 0][..])).is_err());
        assert!(decode::<String>(&mut BytesMut::from(&[0, 0, 0, 1, 9][..])).is_err());
    }
}
