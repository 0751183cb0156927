//! From a URL's path to a page's name, and back.

use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use troika_operations::site::{PATH_BYTES_MAX, is_within, to_nfc};

use crate::http::{Problem, Result, require};

/// Maps all equivalent paths to one name: percent-decoded, in one Unicode normal form, and without
/// repeated slashes.
pub fn normalize(path: &str) -> Result<String> {
    let decoded = percent_decode_str(path).decode_utf8();
    let decoded = decoded.map_err(|_| Problem::bad_request("The path is not UTF-8."))?;
    check(&decoded)
}

/// Like [`normalize`], for a name that is not percent-encoded.
pub fn check(decoded: &str) -> Result<String> {
    let decoded = to_nfc(decoded);
    if decoded.len() > PATH_BYTES_MAX {
        return Err(Problem::new(StatusCode::URI_TOO_LONG, "A path can have at most 4,096 bytes."));
    }
    let is_path = decoded.starts_with('/') && !decoded.contains(|c: char| c.is_ascii_control());
    require(is_path, "A path begins with a slash and has no control characters.")?;
    let mut name = String::with_capacity(decoded.len());
    for segment in decoded.split('/').filter(|segment| !segment.is_empty()) {
        require(!matches!(segment, "." | ".."), "A path cannot have \".\" or \"..\" in it.")?;
        name.extend(["/", segment]);
    }
    if decoded.ends_with('/') {
        name.push('/');
    }
    Ok(name)
}

pub fn is_reserved(name: &str) -> bool {
    is_within(name, "/_troika")
}

/// Some clients do not escape spaces.
pub fn parse_url(text: &str) -> Option<hyper::Uri> {
    text.replace(' ', "%20").parse().ok()
}

#[cfg(test)]
mod tests {
    use troika_operations::site::escape_path;

    use super::*;

    #[test]
    fn equivalent_paths_normalize_to_the_same_name() {
        let same = [
            ("/", "/"),
            ("//a///b/", "/a/b/"),
            ("/%5Ftroika%2Fstatus", "/_troika/status"),
            ("/caf%c3%a9 +x", "/café +x"),
            ("/bu%CC%88ro/", "/b\u{fc}ro/"),
            ("/100%", "/100%"),
            ("/..a/b..", "/..a/b.."),
        ];
        for (spelling, name) in same {
            assert_eq!(normalize(spelling).unwrap(), name);
            assert_eq!(normalize(&escape_path(name)).unwrap(), name);
        }
    }

    #[test]
    fn invalid_paths_are_rejected() {
        for path in ["*", "/a/../b", "/%2e%2E", "/a/./", "/a%00", "/a%0d%0a", "/%ff"] {
            assert_eq!(normalize(path).unwrap_err().0, StatusCode::BAD_REQUEST, "{path}");
        }
    }

    #[test]
    fn an_escaped_name_cannot_lead_to_another_host() {
        assert_eq!(escape_path(&normalize("//\\example.org?x").unwrap()), "/%5Cexample.org%3Fx");
    }
}
