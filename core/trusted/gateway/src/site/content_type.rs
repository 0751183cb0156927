//! Chooses the content type that a page is stored with.

use hyper::header::HeaderValue;
use troika_operations::site::{CONTENT_TYPE_BYTES_MAX, UNKNOWN_TYPE, media_type_of, with_charset};

use crate::http::{Problem, Result};

/// What clients send when the user has specified no type.
const UNSPECIFIC: [&str; 3] = ["", UNKNOWN_TYPE, "application/x-www-form-urlencoded"];

/// `start` is the body's first chunk.
pub fn choose(declared: Option<&HeaderValue>, path: &str, start: &[u8]) -> Result<String> {
    let declared = declared.map_or(Ok(""), HeaderValue::to_str).ok();
    let declared = declared.filter(|text| text.len() <= CONTENT_TYPE_BYTES_MAX);
    let declared = declared
        .ok_or(Problem::bad_request("Content-Type must be ASCII, of at most 256 bytes."))?;
    if !UNSPECIFIC.iter().any(|unspecific| declared.eq_ignore_ascii_case(unspecific)) {
        return Ok(declared.to_owned());
    }
    Ok(with_charset(media_type_of(path), start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declared_type_wins_and_otherwise_the_name_decides() {
        let cut =
            [&[b'a'; troika_operations::blobs::CHUNK_BYTES - 1], &"é".as_bytes()[..1]].concat();
        let cases: [(Option<&str>, &str, &[u8], &str); 13] = [
            (Some("text/x-mine"), "/a.png", b"", "text/x-mine"),
            (Some("application/x-www-form-urlencoded"), "/a.css", b"", "text/css; charset=utf-8"),
            (None, "/A.HTML", "é".as_bytes(), "text/html; charset=utf-8"),
            (None, "/cut.txt", &cut, "text/plain; charset=utf-8"),
            (None, "/latin-1.txt", b"caf\xe9", "text/plain"),
            (None, "/latin-1.html", b"caf\xe9 ", "text/html"),
            (None, "/utf-16.txt", b"a\0b\0", "text/plain"),
            (None, "/own.html", b"<meta charset=iso-2022-jp>", "text/html"),
            (None, "/a.js.map", b"", "application/json"),
            (None, "/a.woff", b"", "font/woff"),
            (None, "/a.m4a", b"", "audio/mp4"),
            (None, "/a.wasm", b"", "application/wasm"),
            (None, "/v1.html/README", b"", UNKNOWN_TYPE),
        ];
        for (declared, path, start, expected) in cases {
            let declared = declared.map(HeaderValue::from_static);
            assert_eq!(choose(declared.as_ref(), path, start).unwrap(), expected);
        }
    }
}
