//! Counts the calls of each of etcd's methods, and times a sample of them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use troika_api::{EtcdMetrics, MethodMetrics};
use troika_https::budget::unmetered;

use super::traffic::{SAMPLE_INTERVAL, latency_bucket};

#[derive(Default)]
pub struct CallMeter {
    methods: RefCell<BTreeMap<&'static str, MethodMetrics>>,
    /// Each watcher holds a clone, so the reference count is their number.
    pub watchers: Rc<()>,
}

/// Counts the call as handled when it is dropped.
pub struct OpenCall {
    meter: Rc<CallMeter>,
    method: &'static str,
    began: Option<Instant>,
    /// gRPC's status code.
    pub code: Cell<u8>,
}

impl CallMeter {
    /// `code` is counted unless the call sets another.
    pub fn begin(self: &Rc<Self>, method: &'static str, code: u8) -> OpenCall {
        let started = self.update(method, |metrics| {
            metrics.started += 1;
            metrics.started
        });
        let began = (started % SAMPLE_INTERVAL == 1).then(Instant::now);
        OpenCall { meter: self.clone(), method, began, code: Cell::new(code) }
    }

    pub fn report(&self) -> EtcdMetrics {
        let methods = self.methods.borrow();
        EtcdMetrics {
            methods: methods.iter().map(|(name, it)| ((*name).to_owned(), it.clone())).collect(),
            watchers: Rc::strong_count(&self.watchers) as u64 - 1,
        }
    }

    fn update<T>(&self, method: &'static str, change: impl FnOnce(&mut MethodMetrics) -> T) -> T {
        unmetered(|| change(self.methods.borrow_mut().entry(method).or_default()))
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.meter.update(self.method, |metrics| {
            metrics.handled[usize::from(self.code.get())] += 1;
            if let Some(microseconds) = self.began.map(|began| began.elapsed().as_micros() as u64) {
                metrics.latencies[latency_bucket(microseconds)] += 1;
                metrics.latency_sum_us += microseconds;
            }
        });
    }
}
