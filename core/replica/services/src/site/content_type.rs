//! Updates the content type of a renamed or redeployed page.

use troika_operations::site::{Page, PageBody, UNKNOWN_TYPE, with_charset};

use crate::storage::{Key, WriteBatch};

/// For a page that a deployment keeps. The body is read only for types that can declare an
/// encoding.
pub fn refresh(batch: &mut WriteBatch, page: &mut Page, media_type: &str) {
    let is_right = page.content_type.split(';').next() == Some(media_type);
    if !is_right || matches!(media_type, "text/html" | "text/css") {
        guess(batch, page, media_type);
    }
}

fn guess(batch: &mut WriteBatch, page: &mut Page, media_type: &str) {
    page.content_type = match &page.body {
        PageBody::Inline(body) => with_charset(media_type, body),
        PageBody::Blob(_) if !media_type.starts_with("text/") => media_type.to_owned(),
        PageBody::Blob(blob) => {
            with_charset(media_type, &batch.load_bytes(Key::Chunk(*blob, 0)).unwrap_or_default())
        }
    };
}

/// A type that does not match the old name was set explicitly, and is kept.
pub fn update_for_rename(batch: &mut WriteBatch, page: &mut Page, old: &str, new: &str) {
    let stored = page.content_type.to_ascii_lowercase();
    let (media_type, parameters) = stored.split_once(';').unwrap_or((&stored, ""));
    if ![old, UNKNOWN_TYPE].contains(&media_type.trim()) || media_type.trim() == new {
        return;
    }
    let charset = parameters.split(';').map(str::trim).find(|it| it.starts_with("charset="));
    match charset.filter(|it| *it != "charset=utf-8" && new.starts_with("text/")) {
        Some(declared) => page.content_type = format!("{new}; {declared}"),
        None => guess(batch, page, new),
    }
}
