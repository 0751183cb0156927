//! Checks what an app responds, while that can still undo its writes.

use bytes::Bytes;
use troika_wire::app::Response;

use crate::natives::Arguments;

const BODY_BYTES_MAX: usize = 1536 * 1024;
const HEAD_BYTES_MAX: usize = 64 * 1024;
const HEADERS_MAX: usize = 256;

/// The status, the headers as lines of a name and a value in turn, and the body.
pub fn check(arguments: &Arguments) -> Result<Response, String> {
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
    Ok(Response { status, headers, body: Bytes::copy_from_slice(&body) })
}

fn is_name(name: &str) -> bool {
    let is_allowed =
        |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"!#$%&'*+-.^_`|~".contains(&byte);
    (1..=1024).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn is_forbidden(character: char) -> bool {
    character.is_ascii_control() && character != '\t'
}
