//! Many clients whose connections are open before the clock starts. wrk spins through its
//! handshakes, so it cannot be a large or a distant crowd.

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
use troika_agent::client::Connection;

use crate::cpu::CpuMeter;
use crate::report::Sample;
use crate::target::Target;
use crate::wrk::{Work, key_name};

pub struct Crowd<'a> {
    target: &'a Target,
    work: Work,
    /// How long each request is held back, as a network would.
    delay_ms: Option<RangeInclusive<u64>>,
    connections: Vec<Connection>,
}

#[derive(Default)]
pub struct Tally {
    /// Of the requests that succeeded.
    pub latencies_us: Vec<u64>,
    pub failures: u64,
}

impl<'a> Crowd<'a> {
    pub async fn gather(
        target: &'a Target,
        work: Work,
        delay_ms: Option<RangeInclusive<u64>>,
    ) -> anyhow::Result<Self> {
        let mut connections = Vec::new();
        for client in 0..work.connections {
            connections.push(target.connect(client).await?);
        }
        Ok(Self { target, work, delay_ms, connections })
    }

    pub async fn measure(&mut self, duration: Duration) -> anyhow::Result<Sample> {
        let (meter, start) = (CpuMeter::start(&self.target.pids)?, Instant::now());
        let Tally { latencies_us, failures } = self.ask_for(duration).await;
        ensure!(failures == 0, "{failures} requests to {} failed", self.target.name);
        let mut histogram = Histogram::new(3)?;
        latencies_us.into_iter().try_for_each(|latency| histogram.record(latency))?;
        Sample::of(&histogram, start.elapsed(), &meter)
    }

    /// Each client asks again as soon as it is answered.
    pub async fn ask_for(&mut self, duration: Duration) -> Tally {
        let (work, dialect, end) = (self.work, self.target.dialect, Instant::now() + duration);
        let (value, mut clients) = (Bytes::from(vec![b'x'; work.bytes]), JoinSet::new());
        for (seed, mut connection) in (0..).zip(self.connections.drain(..)) {
            let (value, delay_ms) = (value.clone(), self.delay_ms.clone());
            clients.spawn(async move {
                let (mut rng, mut tally) = (ChaCha8Rng::seed_from_u64(seed), Tally::default());
                while let Some(sent) = Some(Instant::now()).filter(|now| *now < end) {
                    if let Some(range) = delay_ms.clone() {
                        sleep(Duration::from_millis(rng.random_range(range))).await;
                    }
                    let key = key_name(rng.random_range(0..work.keys));
                    let outcome = match rng.random_range(0..100) < work.write_percent {
                        true => dialect.put(&mut connection, &key, value.clone()).await,
                        false => read(&mut connection, &key, &value).await,
                    };
                    match outcome {
                        Ok(()) => tally.latencies_us.push(sent.elapsed().as_micros() as u64),
                        Err(_) => {
                            tally.failures += 1;
                            sleep(Duration::from_millis(100)).await;
                        }
                    }
                }
                (connection, tally)
            });
        }
        let mut all = Tally::default();
        for (connection, mut tally) in clients.join_all().await {
            self.connections.push(connection);
            all.latencies_us.append(&mut tally.latencies_us);
            all.failures += tally.failures;
        }
        all
    }
}

pub async fn read(connection: &mut Connection, key: &str, expected: &[u8]) -> anyhow::Result<()> {
    let response = connection.send(Method::GET, key, "").await?;
    ensure!(response.body() == expected, "a read gave {}", response.status());
    Ok(())
}
