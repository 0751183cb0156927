//! The type of a page that gets a new name. Troxy has the table, and sends what names suggest.

use troika_operations::site::{Body, Page, UNKNOWN_TYPE, with_charset};

use super::records::{Key, Records};

/// For a page that a deployment keeps. Only those that can declare an encoding need their body read.
pub fn correct(records: &mut Records, page: &mut Page, media_type: &str) {
    let is_right = page.content_type.split(';').next() == Some(media_type);
    if !is_right || matches!(media_type, "text/html" | "text/css") {
        guess(records, page, media_type);
    }
}

fn guess(records: &mut Records, page: &mut Page, media_type: &str) {
    page.content_type = match &page.body {
        Body::Inline(body) => with_charset(media_type, body),
        Body::Blob(_) if !media_type.starts_with("text/") => media_type.to_owned(),
        Body::Blob(blob) => {
            with_charset(media_type, &records.load_bytes(Key::Chunk(*blob, 0)).unwrap_or_default())
        }
    };
}

/// A type that the old name does not explain was declared, and stays.
pub fn follow_name(records: &mut Records, page: &mut Page, (old, new): &(String, String)) {
    let stored = page.content_type.to_ascii_lowercase();
    let (media_type, parameters) = stored.split_once(';').unwrap_or((&stored, ""));
    if ![old, UNKNOWN_TYPE].contains(&media_type.trim()) || media_type.trim() == new {
        return;
    }
    let charset = parameters.split(';').map(str::trim).find(|it| it.starts_with("charset="));
    match charset.filter(|it| *it != "charset=utf-8" && new.starts_with("text/")) {
        Some(declared) => page.content_type = format!("{new}; {declared}"),
        None => guess(records, page, new),
    }
}
