//! The log of the latest requests. It stays in Troxy's memory, because the host must not see it.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use hyper::body::Body;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use troika_api::site::LoggedRequest;

use crate::http::{CACHE_STATUS, HttpResponse, path};

const REQUESTS_MAX: usize = 10_000;
const TEXT_BYTES_MAX: usize = 512;

#[derive(Default)]
pub struct AccessLog {
    requests: VecDeque<LoggedRequest>,
    count: u64,
}

impl AccessLog {
    pub fn add(&mut self, head: &Parts, client: IpAddr, response: &HttpResponse, took: Duration) {
        // Otherwise reading the log would fill it.
        let is_own_read = path::is_reserved(head.uri.path()) && head.method.is_safe();
        if is_own_read && response.status().is_success() {
            return;
        }
        let clip = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(TEXT_BYTES_MAX)]).into_owned()
        };
        let text = |value: Option<&HeaderValue>| value.map(|value| clip(value.as_bytes()));
        let declared = text(response.headers().get(header::CONTENT_LENGTH))
            .and_then(|length| length.parse().ok());
        self.count += 1;
        self.requests.push_back(LoggedRequest {
            number: self.count,
            time: humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH))
                .to_string(),
            client,
            method: clip(head.method.as_str().as_bytes()),
            host: crate::http::host(head).unwrap_or_default(),
            target: clip(head.uri.path_and_query().map_or("", |target| target.as_str()).as_bytes()),
            status: response.status().as_u16(),
            bytes: response.body().size_hint().exact().or(declared),
            microseconds: took.as_micros() as u64,
            cache_status: text(response.headers().get(CACHE_STATUS)),
            referer: text(head.headers.get(header::REFERER)),
            user_agent: text(head.headers.get(header::USER_AGENT)),
        });
        if self.requests.len() > REQUESTS_MAX {
            self.requests.pop_front();
        }
    }

    /// A `number` beyond the last entry is from before a restart, so all entries are returned.
    pub fn after(&self, number: u64) -> Vec<&LoggedRequest> {
        let after = if number > self.count { 0 } else { number };
        self.requests.iter().filter(|request| request.number > after).collect()
    }
}
