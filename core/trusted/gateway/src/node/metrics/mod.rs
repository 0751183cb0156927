//! The node's counters and logs. It samples the counters, and keeps the last 15 minutes.

pub mod access_log;
pub mod calls;
pub mod read_stats;
pub mod traffic;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use troika_api::site::CacheReport;
use troika_api::{Activity, ActivitySample, LATENCY_BOUNDS_US};
use troika_wire::cache::CacheCondition;

use self::access_log::AccessLog;
use self::calls::CallMeter;
use self::read_stats::ReadStats;
use self::traffic::TrafficMeter;
use super::Node;

const INTERVAL: Duration = Duration::from_secs(2);
const SAMPLES_MAX: usize = 450;

#[derive(Default)]
pub struct GatewayMetrics {
    pub traffic: Rc<RefCell<TrafficMeter>>,
    pub etcd_calls: Rc<CallMeter>,
    pub read_stats: RefCell<ReadStats>,
    pub cache: Cell<CacheCondition>,
    pub access_log: RefCell<AccessLog>,
    samples: RefCell<VecDeque<ActivitySample>>,
}

pub async fn run_sampler(node: Rc<Node>) {
    for number in 1.. {
        let sample = node.sample(number);
        node.metrics.samples.borrow_mut().push_front(sample);
        node.metrics.samples.borrow_mut().truncate(SAMPLES_MAX);
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Node {
    pub fn activity(&self, after: u64) -> Activity {
        let samples = self.metrics.samples.borrow();
        Activity {
            samples: samples.iter().rev().filter(|one| one.number > after).cloned().collect(),
            latency_bounds_us: LATENCY_BOUNDS_US.into(),
            cache: self.cache_report(),
            settings: self.config.settings.get(),
        }
    }

    pub fn cache_report(&self) -> CacheReport {
        self.metrics.read_stats.borrow().report(self.members.me, self.metrics.cache.get())
    }

    fn sample(&self, number: u64) -> ActivitySample {
        let ((hits, misses, bypassed), cache) =
            (self.metrics.read_stats.borrow().counts(), self.metrics.cache.get());
        ActivitySample {
            number,
            time: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            traffic: self.metrics.traffic.borrow().traffic,
            clients: self.budget.load(),
            hits,
            misses,
            bypassed,
            is_cache_serving: cache.serving,
            miss_percent: cache.miss_percent,
            threshold_percent: self.config.settings.get().map(|one| one.cache_threshold_percent),
        }
    }
}
