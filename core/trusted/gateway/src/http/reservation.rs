//! Memory for a long response, which a write reserves before it commits.

use bytes::Bytes;
use futures_util::stream;
use hyper::{StatusCode, header};
use troika_https::budget::{self, Permit};

use crate::http::{HttpResponse, Result, SHORT_BYTES, response};

const STEP_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub struct Reservation {
    bytes: usize,
    permits: Vec<Permit>,
}

impl Reservation {
    /// The longest body that the reservation covers.
    pub fn bytes(&self) -> u64 {
        SHORT_BYTES.max(self.bytes) as u64
    }

    /// Cannot fail for a body that is already covered.
    pub fn cover(&mut self, bytes: u64) -> Result<()> {
        if bytes > self.bytes() {
            // Round up, so that a response that grows a little on the next run still fits.
            let bytes = (bytes as usize).next_multiple_of(STEP_BYTES);
            self.permits.push(budget::reserve(bytes - self.bytes)?);
            self.bytes = bytes;
        }
        Ok(())
    }

    /// From here on the body itself is charged to the client.
    pub fn respond(self, status: StatusCode, body: Bytes) -> HttpResponse {
        let length = body.len();
        if length <= SHORT_BYTES {
            return response::whole(status, body);
        }
        let chunk = move |start| Ok(body.slice(start..length.min(start + SHORT_BYTES)));
        let chunks = stream::iter((0..length).step_by(SHORT_BYTES).map(chunk));
        let mut response = response::streamed(status, chunks);
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        response
    }
}
