//! `Idempotency-Key`: a write that may be sent again, through any node, and still runs once.

use hyper::http::request::Parts;
use troika_wire::Digest;
use troika_wire::envelope::{Credential, Once};

use crate::response::Problem;

const KEY_BYTES_MAX: usize = 255;

pub struct Retry(Once);

impl Retry {
    pub fn of(head: &Parts, path: &str, credential: Credential) -> Result<Option<Self>, Problem> {
        let mut keys = head.headers.get_all("idempotency-key").iter();
        let Some(key) = keys.next().map(|key| key.as_bytes()) else { return Ok(None) };
        // The draft standard quotes the key, and most clients do not.
        let key = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key);
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) || keys.next().is_some() {
            return Err(Problem::bad_request(
                "There can be one Idempotency-Key, of 1 to 255 bytes.",
            ));
        }
        let fingerprint = Digest::of("request", &(head.method.as_str(), path));
        Ok(Some(Self(Once { key: Digest::of("idempotency-key", &(credential, key)), fingerprint })))
    }

    pub fn covering(self, part: &[u8]) -> Self {
        let fingerprint = Digest::of("request-part", &(self.0.fingerprint, Digest::of_bytes(part)));
        Self(Once { fingerprint, ..self.0 })
    }

    pub fn finish(self) -> Once {
        self.0
    }
}
