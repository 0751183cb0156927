//! Monitors the cache's miss rate, and the latency of fast and ordered reads.

use std::time::Duration;

use troika_wire::cache::{CacheCondition, CacheMode, CacheSettings};
use troika_wire::stage::Time;

/// Fewer reads in a window say nothing about the miss rate, and cost little either way.
const READS_MIN: u64 = 50;
/// Fast reads resume only at this fraction of the threshold, to avoid flapping.
const RETURN_SHARE: f64 = 0.8;
/// A moving average covers about this many samples.
const MEAN_SAMPLES: f64 = 4096.0;

#[derive(Default)]
pub struct MissRateMonitor {
    settings: CacheSettings,
    has_tripped: bool,
    switches: u64,
    window_start: Time,
    reads: u64,
    misses: u64,
    miss_percent: Option<f64>,
    fast: Mean,
    ordered: Mean,
    /// The time that a miss spent waiting before it fell back to ordering.
    wasted: Mean,
}

#[derive(Default)]
struct Mean {
    samples: f64,
    microseconds: f64,
}

impl Mean {
    fn add(&mut self, sample: Duration) {
        self.samples = MEAN_SAMPLES.min(self.samples + 1.0);
        self.microseconds += (sample.as_secs_f64() * 1e6 - self.microseconds) / self.samples;
    }

    fn get(&self) -> Option<f64> {
        (self.samples > 0.0).then_some(self.microseconds)
    }
}

impl MissRateMonitor {
    pub fn configure(&mut self, settings: CacheSettings) {
        self.has_tripped &= settings.mode == CacheMode::Auto;
        self.settings = settings;
    }

    pub fn is_off(&self) -> bool {
        self.settings.mode == CacheMode::Off
    }

    pub fn is_serving(&self) -> bool {
        !self.is_off() && !self.has_tripped
    }

    pub fn count_hit(&mut self, took: Duration) {
        self.count(false);
        self.fast.add(took);
    }

    pub fn count_miss(&mut self, waited: Duration) {
        self.count(true);
        self.wasted.add(waited);
    }

    /// Called directly for a read that is ordered regardless of the cache.
    pub fn count(&mut self, is_miss: bool) {
        self.reads += 1;
        self.misses += u64::from(is_miss);
    }

    pub fn time_ordered(&mut self, took: Duration) {
        self.ordered.add(took);
    }

    pub fn end_turn(&mut self, now: Time) {
        if now < self.window_start + Duration::from_millis(self.settings.window_ms.into()) {
            return;
        }
        let (reads, misses) = (std::mem::take(&mut self.reads), std::mem::take(&mut self.misses));
        self.window_start = now;
        self.miss_percent = (reads >= READS_MIN).then(|| 100.0 * misses as f64 / reads as f64);
        let share = if self.has_tripped { RETURN_SHARE } else { 1.0 };
        let limit = share * f64::from(self.settings.threshold_percent);
        let trips = self.settings.mode == CacheMode::Auto
            && self.miss_percent.is_some_and(|percent| percent > limit);
        self.switches += u64::from(std::mem::replace(&mut self.has_tripped, trips) != trips);
    }

    pub fn condition(&self, (entries, bytes): (usize, usize)) -> CacheCondition {
        CacheCondition {
            serving: self.is_serving(),
            switches: self.switches,
            miss_percent: self.miss_percent.map(|percent| percent.round() as u8),
            entries,
            bytes,
            fast_read_us: self.fast.get().map(f64::round),
            ordered_read_us: self.ordered.get().map(f64::round),
            suggested_threshold_percent: self.break_even_percent(),
        }
    }

    /// At miss rate m the hits save (1 - m)(ordered - fast), and the misses lose m * wasted.
    fn break_even_percent(&self) -> Option<u8> {
        let saved = self.ordered.get()? - self.fast.get()?;
        let rate = if saved > 0.0 { saved / (saved + self.wasted.microseconds) } else { 0.0 };
        Some((100.0 * rate).round() as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_switches_above_the_threshold_and_back_well_below_it() {
        let (mut monitor, mut now) = (MissRateMonitor::default(), Time::ZERO);
        let mut serves_after = |reads: u64, misses: u64| {
            (0..reads).for_each(|read| monitor.count(read < misses));
            now += Duration::from_secs(1);
            monitor.end_turn(now);
            monitor.is_serving()
        };
        let windows = [(100, 70), (9, 9), (100, 71), (100, 57), (100, 56), (100, 99), (0, 0)];
        let serving = windows.map(|(reads, misses)| serves_after(reads, misses));
        assert_eq!(serving, [true, true, false, false, true, false, true]);
        assert_eq!(monitor.switches, 4);
    }

    #[test]
    fn the_suggestion_is_where_hits_stop_paying_for_misses() {
        let mut monitor = MissRateMonitor::default();
        monitor.count_hit(Duration::from_micros(100));
        assert_eq!(monitor.break_even_percent(), None);
        monitor.time_ordered(Duration::from_micros(400));
        monitor.count_miss(Duration::from_micros(100));
        assert_eq!(monitor.break_even_percent(), Some(75));
    }
}
