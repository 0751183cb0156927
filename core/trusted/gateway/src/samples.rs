//! Samples the node's counters, and keeps the last 15 minutes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use troika_api::{Activity, ActivitySample, LATENCY_BOUNDS_US};

use crate::GatewayState;

const INTERVAL: Duration = Duration::from_secs(2);
const SAMPLES_MAX: usize = 450;

#[derive(Default)]
pub struct Samples(RefCell<VecDeque<ActivitySample>>);

pub async fn run_sampler(node: Rc<GatewayState>) {
    for number in 1.. {
        let sample = node.sample(number);
        node.samples.0.borrow_mut().push_front(sample);
        node.samples.0.borrow_mut().truncate(SAMPLES_MAX);
        tokio::time::sleep(INTERVAL).await;
    }
}

impl GatewayState {
    pub fn activity(&self, after: u64) -> Activity {
        let samples = self.samples.0.borrow();
        Activity {
            samples: samples.iter().rev().filter(|one| one.number > after).cloned().collect(),
            latency_bounds_us: LATENCY_BOUNDS_US.into(),
            cache: self.cache_report(),
            settings: self.poller.settings.get(),
        }
    }

    fn sample(&self, number: u64) -> ActivitySample {
        let ((hits, misses, bypassed), cache) =
            (self.read_stats.borrow().counts(), self.cache.get());
        ActivitySample {
            number,
            time: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            traffic: self.traffic.borrow().traffic,
            clients: self.budget.load(),
            hits,
            misses,
            bypassed,
            is_cache_serving: cache.serving,
            miss_percent: cache.miss_percent,
            threshold_percent: self.poller.settings.get().map(|one| one.cache_threshold_percent),
        }
    }
}
