//! The Hybster paper's benchmark: empty requests, from clients that each wait for their reply.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::{Buf, BufMut, BytesMut};
use hdrhistogram::Histogram;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use troika_attest::Verifier;
use troika_cluster_tests::{Sandbox, built};
use troika_provisioning::dev::{LocalCluster, Options, Plan};

use crate::Bench;
use crate::cpu::CpuMeter;
use crate::report::Sample;

pub const BATCHED: &str = "Empty requests, batched";
const UNBATCHED: &str = "Empty requests, unbatched";
/// 1,040,000 requests a second on four cores.
pub const TARGET_CPU_US: f64 = 3.8;
const OUTSTANDING_MAX: usize = 4096;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for (work, pillars) in [(UNBATCHED, 1), (UNBATCHED, 2), (BATCHED, 1), (BATCHED, 2)] {
        if !bench.wants(work) {
            continue;
        }
        let sandbox = Sandbox::new()?;
        let options = Options { replicas: Some(3), pillars: Some(pillars), ..sandbox.options() };
        let mut plan = Plan::prepare(&options)?;
        plan.settings.batching = work == BATCHED;
        for (dir, config) in &mut plan.nodes {
            config.program = Some(built("troika-empty-replica")?);
            config.save(dir)?;
        }
        let addresses: Vec<_> = plan.nodes.iter().map(|(_, config)| config.https).collect();
        let mut cluster = LocalCluster::spawn(plan, &built("troika")?)?;
        cluster.form(&Verifier::INTEL).await?;

        let connect = async |node: usize| {
            anyhow::Ok(Clients::new(TcpStream::connect(addresses[node]).await?)?)
        };
        let mut clients = [connect(0).await?, connect(1).await?, connect(2).await?];
        let pids: Vec<u32> = cluster.file.nodes.iter().map(|node| node.pid).collect();
        let system = format!("Troika, {pillars} pillar{}", if pillars == 1 { "" } else { "s" });
        bench
            .row(work, &system, async |duration| measure(&mut clients, &pids, duration).await)
            .await?;
        cluster.stop().await;
    }
    Ok(())
}

async fn measure(
    [a, b, c]: &mut [Clients; 3],
    pids: &[u32],
    duration: Duration,
) -> anyhow::Result<Sample> {
    let (meter, start) = (CpuMeter::start(pids)?, Instant::now());
    let end = start + duration;
    let (a, b, c) = tokio::try_join!(a.run(end), b.run(end), c.run(end))?;
    let (latencies_us, elapsed) = (a + b + c, start.elapsed());
    Ok(Sample {
        requests_per_second: latencies_us.len() as f64 / elapsed.as_secs_f64(),
        p50_ms: latencies_us.value_at_quantile(0.5) as f64 / 1e3,
        p99_ms: latencies_us.value_at_quantile(0.99) as f64 / 1e3,
        cpu_us: meter.microseconds_per_request(latencies_us.len())?,
    })
}

/// A third of the clients, on one connection to one node.
struct Clients {
    stream: TcpStream,
    sent_at: HashMap<u64, Instant>,
    next_id: u64,
}

impl Clients {
    fn new(stream: TcpStream) -> std::io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, sent_at: HashMap::new(), next_id: 0 })
    }

    /// Sends until `end`, and returns when every request has had its own reply.
    async fn run(&mut self, end: Instant) -> anyhow::Result<Histogram<u64>> {
        let mut latencies_us = Histogram::new(3)?;
        let (mut requests, mut replies, mut now) = (Vec::new(), BytesMut::new(), Instant::now());
        loop {
            requests.clear();
            while now < end && self.sent_at.len() < OUTSTANDING_MAX / 3 {
                self.sent_at.insert(self.next_id, now);
                requests.put_u64(self.next_id);
                self.next_id += 1;
            }
            if self.sent_at.is_empty() {
                return Ok(latencies_us);
            }
            self.stream.write_all(&requests).await?;

            replies.reserve(64 * 1024);
            anyhow::ensure!(self.stream.read_buf(&mut replies).await? > 0, "a node hung up");
            now = Instant::now();
            while let Ok(id) = replies.try_get_u64() {
                let sent =
                    self.sent_at.remove(&id).context("a request failed, or a reply is wrong")?;
                latencies_us.record((now - sent).as_micros() as u64)?;
            }
        }
    }
}
