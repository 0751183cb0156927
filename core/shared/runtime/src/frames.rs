//! A frame is a message's length in four bytes, big-endian, and then the message.

use anyhow::{Context, ensure};
use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use troika_wire::codec;

const LENGTH_BYTES: usize = 4;
const CLOSED: &str = "the connection was closed";
/// Many times the size of evidence with its collateral.
const HANDSHAKE_BYTES_MAX: usize = 512 * 1024;
pub const READ_BYTES: usize = 16 * 1024;
/// A buffer that has grown past this size is freed after use.
pub const SPARE_BYTES_MAX: usize = 1024 * 1024;

pub fn append(message: &impl Serialize, bytes_max: usize, frames: &mut Vec<u8>) {
    let start = frames.len();
    frames.extend_from_slice(&[0; LENGTH_BYTES]);
    codec::encode_into(message, frames);
    let length = frames.len() - start - LENGTH_BYTES;
    frames[start..][..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    if length > bytes_max {
        tracing::error!("not sending a message of {length} bytes");
        frames.truncate(start);
    }
}

/// The declared size of the first frame in `buffer`, including its length prefix.
pub fn announced_bytes(buffer: &[u8]) -> Option<usize> {
    buffer.first_chunk().map(|length| LENGTH_BYTES + u32::from_be_bytes(*length) as usize)
}

/// Removes the first message from `buffer`, if it is complete.
pub fn take<M: DeserializeOwned>(
    buffer: &mut BytesMut,
    bytes_max: usize,
) -> anyhow::Result<Option<M>> {
    let Some((length, rest)) = buffer.split_first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    ensure!(length <= bytes_max, "a frame of {length} bytes is too large");
    let Some(bytes) = rest.get(..length) else { return Ok(None) };
    let message = codec::decode(bytes)?;
    buffer.advance(LENGTH_BYTES + length);
    Ok(Some(message))
}

/// Waits for more bytes, and appends them to `buffer`.
pub async fn read_more(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut BytesMut,
) -> anyhow::Result<()> {
    if buffer.is_empty() && buffer.try_reclaim(SPARE_BYTES_MAX) {
        *buffer = BytesMut::new();
    }
    let missing = announced_bytes(buffer).unwrap_or(0).saturating_sub(buffer.len());
    buffer.reserve(missing.clamp(READ_BYTES, SPARE_BYTES_MAX));
    ensure!(reader.read_buf(buffer).await? > 0, CLOSED);
    Ok(())
}

/// Writes the frames, and empties their buffer.
pub async fn flush(
    writer: &mut (impl AsyncWrite + Unpin),
    frames: &mut Vec<u8>,
) -> anyhow::Result<()> {
    writer.write_all(frames).await?;
    frames.clear();
    frames.shrink_to(SPARE_BYTES_MAX);
    Ok(())
}

/// Sends one handshake message.
pub async fn send(
    connection: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> anyhow::Result<()> {
    let mut frame = Vec::new();
    append(message, HANDSHAKE_BYTES_MAX, &mut frame);
    ensure!(!frame.is_empty(), "a message is too large to send");
    connection.write_all(&frame).await.context(CLOSED)
}

/// Receives one handshake message, and reads nothing beyond it.
pub async fn receive<M: DeserializeOwned>(
    connection: &mut (impl AsyncRead + Unpin),
) -> anyhow::Result<M> {
    receive_within(connection, HANDSHAKE_BYTES_MAX).await
}

/// Allocates memory only as the bytes arrive.
pub async fn receive_within<M: DeserializeOwned>(
    connection: &mut (impl AsyncRead + Unpin),
    bytes_max: usize,
) -> anyhow::Result<M> {
    let length = connection.read_u32().await.ok().context(CLOSED)?;
    ensure!(length as usize <= bytes_max, "a frame of {length} bytes is too large");
    let mut bytes = Vec::new();
    connection.take(length.into()).read_to_end(&mut bytes).await.context(CLOSED)?;
    ensure!(bytes.len() == length as usize, CLOSED);
    Ok(codec::decode(&bytes)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_taken_only_when_whole() {
        let (mut frames, mut buffer) = (Vec::new(), BytesMut::new());
        ["hello", "far too long", "again"].iter().for_each(|text| append(text, 9, &mut frames));
        let taken = frames.iter().map(|byte| {
            buffer.extend_from_slice(&[*byte]);
            take::<String>(&mut buffer, 9).unwrap()
        });
        assert_eq!(taken.flatten().collect::<Vec<_>>(), ["hello", "again"]);
        assert!(buffer.is_empty());
    }

    #[test]
    fn an_oversized_or_malformed_frame_is_an_error() {
        assert!(take::<String>(&mut BytesMut::from(&[0, 0, 0, 10][..]), 9).is_err());
        assert!(take::<String>(&mut BytesMut::from(&[0, 0, 0, 1, 9][..]), 9).is_err());
    }
}
