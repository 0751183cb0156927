//! How clients' reads were answered, and which paths miss the cache most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use troika_api::site::{CacheReport, MissedPath};
use troika_https::budget::unmetered;
use troika_operations::site::SiteTarget;
use troika_wire::NodeId;
use troika_wire::cache::{CacheCondition, Miss, Via};

const PATHS_MAX: usize = 1024;
const PATHS_SHOWN: usize = 20;
const KEY_BYTES_SHOWN: usize = 256;

#[derive(Default)]
pub struct ReadStats {
    hits: u64,
    bypassed: u64,
    misses: BTreeMap<Miss, u64>,
    /// The Misra-Gries algorithm: when the map is full, every count is decremented, so frequent
    /// paths stay.
    by_path: HashMap<(String, String), u64>,
}

impl ReadStats {
    pub fn count(&mut self, via: Via, target: &SiteTarget) {
        self.count_as(via, || (target.host.clone(), target.path.clone()));
    }

    pub fn count_key(&mut self, via: Via, key: &[u8]) {
        let start = &key[..key.len().min(KEY_BYTES_SHOWN)];
        self.count_as(via, || (String::new(), format!("key {}", String::from_utf8_lossy(start))));
    }

    fn count_as(&mut self, via: Via, name: impl FnOnce() -> (String, String)) {
        match via {
            Via::Cache => self.hits += 1,
            Via::Bypass => self.bypassed += 1,
            Via::Miss(why) => {
                *self.misses.entry(why).or_default() += 1;
                unmetered(|| *self.by_path.entry(name()).or_default() += 1);
                if self.by_path.len() > PATHS_MAX {
                    self.by_path.values_mut().for_each(|count| *count -= 1);
                    self.by_path.retain(|_, count| *count > 0);
                }
            }
        }
    }

    /// The numbers of fast reads and of ordered reads.
    pub fn reads(&self) -> (u64, u64) {
        (self.hits, self.bypassed + self.misses.values().sum::<u64>())
    }

    /// Hits, misses by cause, and reads that bypassed the cache.
    pub fn counts(&self) -> (u64, BTreeMap<Miss, u64>, u64) {
        let misses = Miss::ALL.map(|why| (why, self.misses.get(&why).copied().unwrap_or(0)));
        (self.hits, misses.into(), self.bypassed)
    }

    pub fn report(&self, node: NodeId, condition: CacheCondition) -> CacheReport {
        let mut paths: Vec<_> = self.by_path.iter().collect();
        paths.sort_by_key(|(name, misses)| (Reverse(**misses), *name));
        let shown = paths.into_iter().take(PATHS_SHOWN).map(|(name, &misses)| {
            let (host, path) = name.clone();
            MissedPath { host, path, misses }
        });
        let (hits, misses, bypassed) = self.counts();
        CacheReport { node, hits, misses, bypassed, most_missed: shown.collect(), condition }
    }
}
