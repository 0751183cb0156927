//! Documents that the replicas render: a folder's index page, and WebDAV's XML. They are voted on,
//! so the trusted part neither parses nor writes any markup.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use troika_wire::bundle::UnixMs;

use super::{Conditions, SiteTarget};

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// In the year 9000. The date formats end soon after.
const LATEST_MS: UnixMs = 221_845_392_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DocumentRequest {
    pub target: SiteTarget,
    pub conditions: Conditions,
    pub kind: DocumentKind,
    /// The client's XML.
    pub body: Bytes,
    /// In a continuation: the rows go on after this name.
    pub after: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DocumentKind {
    Index,
    PropFind(Depth),
    PropPatch,
    /// Without a body it refreshes a lock. `random` makes a new lock's token.
    Lock {
        is_deep: bool,
        seconds: u32,
        random: [u8; 16],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    Zero,
    One,
    Infinity,
}

/// The text is `head`, the rows of this reply and of its continuations, and `tail`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    pub status: u16,
    pub new_lock_token: Option<String>,
    pub head: String,
    /// Each after a key that sorts it.
    pub rows: Vec<(String, String)>,
    pub tail: String,
}

pub fn escape_path(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

pub fn system_time(milliseconds: UnixMs) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.min(LATEST_MS))
}
