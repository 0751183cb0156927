//! Counts responses, and times a sample of them, because reading the clock is costly in an enclave.

use std::time::Duration;

use hyper::StatusCode;
use troika_api::{LATENCY_BOUNDS_US, Traffic};

const SAMPLE_INTERVAL: u64 = 16;

#[derive(Default)]
pub struct Meter {
    pub traffic: Traffic,
    requests: u64,
}

impl Meter {
    /// Whether the request that begins now is to be timed.
    pub fn is_sampled(&mut self) -> bool {
        self.requests += 1;
        self.requests % SAMPLE_INTERVAL == 1
    }

    pub fn count(&mut self, status: StatusCode, took: Option<Duration>) {
        let Traffic { responses, latencies, latency_sum_us } = &mut self.traffic;
        responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
        if let Some(microseconds) = took.map(|took| took.as_micros() as u64) {
            latencies[LATENCY_BOUNDS_US.partition_point(|bound| *bound < microseconds)] += 1;
            *latency_sum_us += microseconds;
        }
    }
}
