//! A pool of clients that connect before the measurement starts. wrk busy-waits during its
//! handshakes, so it cannot simulate many clients or distant ones.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use hdrhistogram::Histogram;
use hyper::Method;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use troika_agent::client::HostConnection;

use crate::cpu::CpuMeter;
use crate::report::RunSample;
use crate::target::BenchTarget;
use crate::wrk::{LoadSpec, key_name};

pub struct ClientPool<'a> {
    target: &'a BenchTarget,
    work: LoadSpec,
    /// The simulated network delay of each request.
    delay_ms: Option<RangeInclusive<u64>>,
    connections: Vec<HostConnection>,
}

#[derive(Default)]
pub struct RequestStats {
    /// Only successful requests are included.
    pub latencies_us: Vec<u64>,
    pub failures: u64,
}

impl<'a> ClientPool<'a> {
    pub async fn connect(
        target: &'a BenchTarget,
        work: LoadSpec,
        delay_ms: Option<RangeInclusive<u64>>,
    ) -> anyhow::Result<Self> {
        let mut connections = Vec::new();
        for client in 0..work.connections {
            connections.push(target.connect(client).await?);
        }
        Ok(Self { target, work, delay_ms, connections })
    }

    pub async fn measure(&mut self, duration: Duration) -> anyhow::Result<RunSample> {
        let (meter, start) = (CpuMeter::start(&self.target.pids)?, Instant::now());
        let RequestStats { latencies_us, failures } = self.run_for(duration).await;
        ensure!(failures == 0, "{failures} requests to {} failed", self.target.name);
        let mut histogram = Histogram::new(3)?;
        latencies_us.into_iter().try_for_each(|latency| histogram.record(latency))?;
        RunSample::from_histogram(&histogram, start.elapsed(), &meter)
    }

    /// Each client sends its next request as soon as it has a response.
    pub async fn run_for(&mut self, duration: Duration) -> RequestStats {
        let (work, write_api, end) = (self.work, self.target.write_api, Instant::now() + duration);
        let (value, mut clients) = (Bytes::from(vec![b'x'; work.bytes]), JoinSet::new());
        for (seed, mut connection) in (0..).zip(self.connections.drain(..)) {
            let (value, delay_ms) = (value.clone(), self.delay_ms.clone());
            clients.spawn(async move {
                let (mut rng, mut stats) =
                    (ChaCha8Rng::seed_from_u64(seed), RequestStats::default());
                while let Some(sent) = Some(Instant::now()).filter(|now| *now < end) {
                    if let Some(range) = delay_ms.clone() {
                        sleep(Duration::from_millis(rng.random_range(range))).await;
                    }
                    let key = key_name(rng.random_range(0..work.keys));
                    let outcome = match rng.random_range(0..100) < work.write_percent {
                        true => write_api.put(&mut connection, &key, value.clone()).await,
                        false => read(&mut connection, &key, &value).await,
                    };
                    match outcome {
                        Ok(()) => stats.latencies_us.push(sent.elapsed().as_micros() as u64),
                        Err(_) => {
                            stats.failures += 1;
                            sleep(Duration::from_millis(100)).await;
                        }
                    }
                }
                (connection, stats)
            });
        }
        let mut all = RequestStats::default();
        for (connection, mut stats) in clients.join_all().await {
            self.connections.push(connection);
            all.latencies_us.append(&mut stats.latencies_us);
            all.failures += stats.failures;
        }
        all
    }
}

pub async fn read(
    connection: &mut HostConnection,
    key: &str,
    expected: &[u8],
) -> anyhow::Result<()> {
    let response = connection.send(Method::GET, key, "").await?;
    ensure!(response.body() == expected, "a read gave {}", response.status());
    Ok(())
}
