//! Validates an app's response while its writes can still be discarded.

use bytes::Bytes;
use troika_operations::app::AppHttpResponse;
use troika_wire::level::Level;

use crate::STRICT_LEVEL;
use crate::natives::NativeArguments;

const BODY_BYTES_MAX: usize = 1536 * 1024;
const HEAD_BYTES_MAX: usize = 64 * 1024;
const HEADERS_MAX: usize = 256;
const STATUSES_WITHOUT_BODY: [u16; 3] = [204, 205, 304];

/// The arguments are the status, the headers (alternating lines of names and values), the body, and
/// 1 if the app says that it has encoded the body.
pub fn validate(arguments: &NativeArguments, level: Level) -> Result<AppHttpResponse, String> {
    let status = arguments.count(0).ok().and_then(|status| u16::try_from(status).ok());
    let status = status.filter(|status| (200..600).contains(status));
    let status = status.ok_or("A response's status must be from 200 to 599.")?;
    let (head, body) = (arguments.text(1)?, arguments.bytes(2).unwrap_or_default());
    if body.len() > BODY_BYTES_MAX {
        return Err(
            "A response's body can have at most 1.5 MiB. The site serves larger files.".into()
        );
    }
    let lines: Vec<&str> = head.split_terminator('\n').take(2 * HEADERS_MAX + 1).collect();
    if head.len() > HEAD_BYTES_MAX || lines.len() > 2 * HEADERS_MAX {
        return Err("A response can have 256 headers, of 64 KiB together.".into());
    }
    let header = |pair: &[&str]| match *pair {
        [name, value] if is_name(name) && !value.contains(is_forbidden) => {
            Ok((name.to_owned(), value.to_owned()))
        }
        _ => Err("A response's header has a character that HTTP does not allow."),
    };
    let headers = lines.chunks(2).map(header).collect::<Result<_, _>>()?;
    let response = AppHttpResponse { status, headers, body: Bytes::copy_from_slice(&body) };
    if level >= STRICT_LEVEL {
        check_readable(&response, arguments.count(3) == Ok(1))?;
    }
    Ok(response)
}

/// Rejects a response that could be sent, but would fail in the client.
fn check_readable(response: &AppHttpResponse, is_encoded: bool) -> Result<(), &'static str> {
    let AppHttpResponse { status, headers, body } = response;
    if STATUSES_WITHOUT_BODY.contains(status) && !body.is_empty() {
        return Err("A response with the status 204, 205 or 304 cannot have a body.");
    }
    // RFC 9113, section 8.2.1.
    if headers.iter().any(|(_, value)| value.trim_ascii() != value) {
        return Err("A response's header cannot begin or end with white space.");
    }
    let bytes = headers.iter().flat_map(|(name, value)| name.bytes().chain(value.bytes()));
    if bytes.map(hpack_bytes_max).sum::<usize>() > HEAD_BYTES_MAX {
        return Err(
            "A response's headers can have 64 KiB together in HTTP/2's encoding, where a byte beyond ASCII takes up to 4.",
        );
    }
    let mut codings = headers.iter().filter(|(name, _)| name == "content-encoding");
    if is_encoded || body.is_empty() || codings.all(|(_, coding)| has_signature(coding, body)) {
        return Ok(());
    }
    Err(
        "Troika does not compress a response to match its Content-Encoding. Remove that header, or pass encodeBody: \"manual\" if the body is encoded already.",
    )
}

/// HTTP/2 sends headers in a Huffman code (RFC 7541, appendix B), and clients limit that length.
fn hpack_bytes_max(byte: u8) -> usize {
    match byte {
        _ if byte.is_ascii_alphanumeric() || b" %&*,-./:;=_".contains(&byte) => 1,
        b'\t' | b'\\' | 0x80.. => 4,
        _ => 2,
    }
}

/// Whether the body begins as that content coding does. Some, such as Brotli, have no signature.
fn has_signature(coding: &str, body: &[u8]) -> bool {
    matches!(
        (coding.to_ascii_lowercase().as_str(), body),
        ("" | "identity", _)
            | ("gzip" | "x-gzip", [0x1f, 0x8b, 0x08, ..])
            | ("deflate", [0x78, 0x01 | 0x9c | 0xda, ..])
            | ("zstd", [0x28, 0xb5, 0x2f, 0xfd, ..])
    )
}

fn is_name(name: &str) -> bool {
    let is_allowed =
        |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"!#$%&'*+-.^_`|~".contains(&byte);
    (1..=1024).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn is_forbidden(character: char) -> bool {
    character.is_ascii_control() && character != '\t'
}
