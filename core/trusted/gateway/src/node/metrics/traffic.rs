//! Counts responses, and times a sample of them, because reading the clock is costly in an enclave.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use http_body_util::{Either, StreamBody};
use hyper::StatusCode;
use troika_api::{LATENCY_BOUNDS_US, Traffic};

use crate::http::HttpResponse;

pub const SAMPLE_INTERVAL: u64 = 16;

#[derive(Default)]
pub struct TrafficMeter {
    pub traffic: Traffic,
    requests: u64,
}

/// A response extension: the status to count if the response fails without its HTTP status showing
/// it.
#[derive(Clone, Default)]
pub struct FailureStatus(Arc<OnceLock<StatusCode>>);

struct OpenStream {
    meter: Rc<RefCell<TrafficMeter>>,
    status: StatusCode,
    failure: FailureStatus,
}

impl TrafficMeter {
    /// Whether the request that begins now is to be timed.
    pub fn is_sampled(&mut self) -> bool {
        self.requests += 1;
        self.requests % SAMPLE_INTERVAL == 1
    }

    pub fn time(&mut self, took: Duration) {
        let microseconds = took.as_micros() as u64;
        self.traffic.latencies[latency_bucket(microseconds)] += 1;
        self.traffic.latency_sum_us += microseconds;
    }

    fn count(&mut self, status: StatusCode) {
        self.traffic.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
    }
}

impl FailureStatus {
    pub fn set(&self, status: StatusCode) {
        self.0.get_or_init(|| status);
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.meter.borrow_mut().count(self.failure.0.get().copied().unwrap_or(self.status));
    }
}

pub fn latency_bucket(microseconds: u64) -> usize {
    LATENCY_BOUNDS_US.partition_point(|bound| *bound < microseconds)
}

/// Counts the response once. A stream can still fail, so it is counted when it ends or is dropped.
pub fn count(meter: &Rc<RefCell<TrafficMeter>>, mut response: HttpResponse) -> HttpResponse {
    let (status, failure) =
        (response.status(), response.extensions_mut().remove::<FailureStatus>());
    response.map(|body| match body {
        Either::Left(whole) => {
            let failure = failure.and_then(|failure| failure.0.get().copied());
            meter.borrow_mut().count(failure.unwrap_or(status));
            Either::Left(whole)
        }
        Either::Right(frames) => {
            let failure = failure.unwrap_or_default();
            let stream = OpenStream { meter: meter.clone(), status, failure };
            let frames = frames.inspect(move |frame| {
                // Makes the closure capture all of `stream`, not only one field.
                let stream = &stream;
                if frame.is_err() {
                    stream.failure.set(StatusCode::INTERNAL_SERVER_ERROR);
                }
            });
            Either::Right(StreamBody::new(frames.boxed_local()))
        }
    })
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::{FutureExt, stream};
    use http_body_util::BodyExt;

    use super::*;
    use crate::http::{Problem, response};

    #[test]
    fn a_download_counts_once_and_as_failed_if_it_is_cut_short() {
        for (last, counts) in
            [(Ok(Bytes::new()), [0, 1, 0, 0, 0]), (Err(Problem::UNEXPECTED), [0, 0, 0, 0, 1])]
        {
            let meter = Rc::<RefCell<TrafficMeter>>::default();
            let chunks = stream::iter([Ok("first".into()), last]);
            let response = count(&meter, response::streamed(StatusCode::OK, chunks));
            assert_eq!(meter.borrow().traffic.responses, [0; 5]);
            drop(response.into_body().collect().now_or_never().unwrap());
            assert_eq!(meter.borrow().traffic.responses, counts);
        }
    }
}
