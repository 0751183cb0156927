//! Periodically fetches collateral for the node's quote and submits it to the enclave, which
//! verifies it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};
use troika_api::Collateral;

use crate::node::NodeHandle;
use crate::{files, pccs};

/// The last collateral that the enclave accepted, so that a node can start while its PCCS is down.
const CACHE_FILE: &str = "collateral-kept.json";
const INTERVAL: Duration = Duration::from_secs(60 * 60);
const RETRY_MIN: Duration = Duration::from_secs(1);
const RETRY_MAX: Duration = Duration::from_secs(10 * 60);
const FILE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CollateralSource {
    Pccs(String),
    /// Relative to the node's folder.
    File(PathBuf),
}

pub fn read_collateral(path: &Path) -> Result<Collateral> {
    serde_json::from_str(&files::parse_text(path, Ok)?)
        .with_context(|| format!("{} is not collateral in JSON", path.display()))
}

pub struct CollateralUpdater<'a> {
    pub node: &'a NodeHandle,
    pub source: Option<&'a CollateralSource>,
    pub dir: &'a Path,
    pub quote: &'a [u8],
}

impl CollateralUpdater<'_> {
    /// Runs before the API is served, so that the first evidence includes collateral if possible.
    pub async fn initialize(&self) {
        if let Ok(cached) = read_collateral(&self.dir.join(CACHE_FILE)) {
            self.node.offer_collateral(Ok(cached)).await.ok();
        }
        if self.accepted().await.is_none() {
            self.submit(self.fetch().await).await;
        }
    }

    pub async fn run(&self) -> ! {
        let mut retry = RETRY_MIN;
        loop {
            let fetched = self.fetch().await;
            let is_ok = self.submit(fetched.clone()).await;
            let due = Instant::now() + if is_ok { INTERVAL } else { retry };
            retry = if is_ok { RETRY_MIN } else { RETRY_MAX.min(2 * retry) };
            match self.source {
                Some(CollateralSource::File(_)) => {
                    while Instant::now() < due && self.fetch().await == fetched {
                        sleep(FILE_INTERVAL).await;
                    }
                }
                _ => sleep_until(due).await,
            }
        }
    }

    async fn fetch(&self) -> Result<Collateral, String> {
        let fetched = match self.source.ok_or("node.toml names no source of collateral")? {
            CollateralSource::Pccs(url) => pccs::fetch(url, self.quote).await,
            CollateralSource::File(path) => read_collateral(&self.dir.join(path)),
        };
        fetched.map_err(|error| format!("{error:#}"))
    }

    async fn accepted(&self) -> Option<Collateral> {
        self.node.describe().await.ok()?.evidence.collateral
    }

    /// Returns whether there was neither an error nor an alarm.
    async fn submit(&self, fetched: Result<Collateral, String>) -> bool {
        let (before, failure) = (self.accepted().await, fetched.as_ref().err().cloned());
        let offer = async {
            let alarm = self.node.offer_collateral(fetched).await?;
            if let Some(accepted) = self.accepted().await.filter(|it| Some(it) != before.as_ref()) {
                let json = serde_json::to_vec(&accepted)?;
                files::write_atomically(&self.dir.join(CACHE_FILE), &json, files::PUBLIC)?;
            }
            anyhow::Ok(alarm.or(failure))
        };
        let problem = offer.await.unwrap_or_else(|error| Some(format!("{error:#}")));
        problem.inspect(|why| tracing::warn!("collateral: {why}")).is_none()
    }
}
