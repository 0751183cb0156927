//! The content type that a page is stored with.
//!
//! It is settled here and travels with the write, so replicas need no table that could differ.

use hyper::header::HeaderValue;
use troika_wire::site::CONTENT_TYPE_BYTES_MAX;

use crate::problem::Problem;

const UNKNOWN: &str = "application/octet-stream";
/// What clients send when they were told no type.
const UNSPECIFIC: [&str; 3] = ["", UNKNOWN, "application/x-www-form-urlencoded"];

/// `start` is the body's first chunk.
pub fn choose(declared: Option<&HeaderValue>, path: &str, start: &[u8]) -> Result<String, Problem> {
    let declared = declared.map_or(Ok(""), HeaderValue::to_str).ok();
    let declared = declared.filter(|text| text.len() <= CONTENT_TYPE_BYTES_MAX);
    let declared = declared
        .ok_or(Problem::bad_request("Content-Type must be ASCII, of at most 256 bytes."))?;
    if !UNSPECIFIC.iter().any(|unspecific| declared.eq_ignore_ascii_case(unspecific)) {
        return Ok(declared.to_owned());
    }
    let guessed = mime_guess::from_path(path).first_raw().unwrap_or(UNKNOWN);
    // A charset in the header overrides the page's own, so it is named only where it is true.
    let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    let labelled = guessed.starts_with("text/") && is_utf8 && !start.contains(&0);
    Ok(if labelled { format!("{guessed}; charset=utf-8") } else { guessed.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declared_type_wins_and_otherwise_the_name_decides() {
        let cases: [(Option<&str>, &str, &[u8], &str); 8] = [
            (Some("text/x-mine"), "/a.png", b"", "text/x-mine"),
            (Some("application/x-www-form-urlencoded"), "/a.css", b"", "text/css; charset=utf-8"),
            (None, "/A.HTML", "é".as_bytes(), "text/html; charset=utf-8"),
            (None, "/cut.txt", &"é".as_bytes()[..1], "text/plain; charset=utf-8"),
            (None, "/latin-1.html", b"caf\xe9 ", "text/html"),
            (None, "/utf-16.txt", b"a\0b\0", "text/plain"),
            (None, "/a.wasm", b"", "application/wasm"),
            (None, "/v1.html/README", b"", UNKNOWN),
        ];
        for (declared, path, start, expected) in cases {
            let declared = declared.map(HeaderValue::from_static);
            assert_eq!(choose(declared.as_ref(), path, start).unwrap(), expected);
        }
    }
}
