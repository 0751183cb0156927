//! Guesses the content type of a page from its name and its first bytes.
//!
//! Replicas vote on the result, so a change to it needs a new level.

pub const UNKNOWN_TYPE: &str = "application/octet-stream";
/// Browsers also honour a declaration that comes after the 1,024 bytes that HTML allows.
const HEAD_BYTES: usize = 16 * 1024;

pub fn media_type_of(path: &str) -> &'static str {
    new_mime_guess::from_path(path).first_raw().unwrap_or(UNKNOWN_TYPE)
}

/// A charset in the header overrides the page's own. So UTF-8 is added only for text that starts as
/// valid UTF-8 and declares no other encoding. `start` is the body's first chunk.
pub fn with_charset(media_type: &str, start: &[u8]) -> String {
    let may_continue = start.len() >= crate::blobs::CHUNK_BYTES;
    let is_utf8 = || {
        str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none() && may_continue)
            && !start.contains(&0)
            && declared_encoding(media_type, start).is_none_or(|name| name == "utf-8")
    };
    match media_type.starts_with("text/") && is_utf8() {
        true => format!("{media_type}; charset=utf-8"),
        false => media_type.to_owned(),
    }
}

fn declared_encoding(media_type: &str, start: &[u8]) -> Option<String> {
    let head =
        || String::from_utf8_lossy(&start[..start.len().min(HEAD_BYTES)]).to_ascii_lowercase();
    let value_of = |name: &str, tag: &str| {
        let (_, after) = tag.split('>').next()?.split_once(name)?;
        label(after.trim_start().strip_prefix('=')?)
    };
    match media_type {
        "text/html" => head().split("<meta").skip(1).find_map(|tag| value_of("charset", tag)),
        "text/css" => label(head().strip_prefix("@charset")?),
        _ if start.starts_with(b"<?xml") => value_of("encoding", &head()),
        _ => None,
    }
}

fn label(text: &str) -> Option<String> {
    let is_in_label = |one: char| one.is_ascii_alphanumeric() || "-_".contains(one);
    let unquoted = text.trim_start().trim_start_matches(['"', '\'']).trim_start();
    Some(unquoted.split(|one| !is_in_label(one)).next()?.to_owned()).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pages_own_declaration_is_never_overridden() {
        let cases = [
            ("text/html", "<p>charset=latin1</p>", true),
            ("text/html", "<meta name=a><META CharSet = 'UTF-8'><meta charset=gbk>", true),
            ("text/html", "<meta charset=\"ISO-2022-JP\">", false),
            (
                "text/html",
                "<meta http-equiv=content-type content='text/html; charset=koi8-r'>",
                false,
            ),
            ("text/css", "@charset \"windows-1252\";", false),
            ("text/css", "a::after { content: '@charset \"gbk\"' }", true),
            ("text/xsl", "<?xml version=\"1.0\" encoding=\"Shift_JIS\"?>", false),
            ("text/plain", "<meta charset=gbk>", true),
        ];
        for (media_type, start, is_labelled) in cases {
            let label = if is_labelled { "; charset=utf-8" } else { "" };
            assert_eq!(with_charset(media_type, start.as_bytes()), [media_type, label].concat());
        }
    }
}
