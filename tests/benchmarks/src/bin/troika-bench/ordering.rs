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
use crate::bench::ROUNDS;
use crate::cpu::{CpuMeter, ThreadMeter};
use crate::report::Sample;

struct Work {
    name: &'static str,
    batching: bool,
    /// Enough to keep both cores busy. With many more, they queue until Troxy sends them again.
    outstanding: usize,
    /// The most CPU that a request may cost a replica.
    target_us: f64,
}

const WORKS: [Work; 2] = [
    Work { name: "Empty requests, unbatched", batching: false, outstanding: 768, target_us: 24.0 },
    Work { name: "Empty requests, batched", batching: true, outstanding: 4095, target_us: 0.6 },
];

struct Subject {
    clients: [Clients; 3],
    pids: Vec<u32>,
    cluster: LocalCluster,
    _sandbox: Sandbox,
}

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    for Work { name: work, batching, outstanding, target_us } in WORKS {
        if !bench.wants(work) {
            continue;
        }
        let mut both = [start(1, batching).await?, start(2, batching).await?];
        let meter = ThreadMeter::start(&both[1].pids);
        let run = async |system: usize, duration| {
            let Subject { clients, pids, .. } = &mut both[system];
            measure(clients, outstanding / 3, pids, duration).await
        };
        let rows =
            bench.contest(work, ["Troika, 1 pillar", "Troika, 2 pillars"], ROUNDS, run).await?;
        for (row, pillars) in rows.into_iter().zip(["1 pillar", "2 pillars"]) {
            let what = format!("{work}, {pillars}: CPU µs a replica");
            bench.report.figure(what, row.cpu_us_busiest_node).at_most(target_us);
        }
        bench
            .report
            .figure(format!("{work}: CPU that pillars cannot share, %"), meter.unspread_percent());
        for subject in both {
            subject.cluster.stop().await;
        }
    }
    Ok(())
}

async fn start(pillars: u8, batching: bool) -> anyhow::Result<Subject> {
    let sandbox = Sandbox::new()?;
    let options = Options { replicas: Some(3), pillars: Some(pillars), ..sandbox.options() };
    let mut plan = Plan::prepare(&options)?;
    plan.settings.batching = batching;
    for (dir, config) in &mut plan.nodes {
        config.program = Some(built("troika-empty-replica")?);
        config.save(dir)?;
    }
    let addresses: Vec<_> = plan.nodes.iter().map(|(_, config)| config.https).collect();
    let mut cluster = LocalCluster::spawn(plan, &built("troika")?)?;
    cluster.form(&Verifier::INTEL).await?;

    let connect =
        async |node: usize| anyhow::Ok(Clients::new(TcpStream::connect(addresses[node]).await?)?);
    let clients = [connect(0).await?, connect(1).await?, connect(2).await?];
    let pids = cluster.file.nodes.iter().map(|node| node.pid).collect();
    Ok(Subject { clients, pids, cluster, _sandbox: sandbox })
}

async fn measure(
    clients: &mut [Clients; 3],
    outstanding_each: usize,
    pids: &[u32],
    duration: Duration,
) -> anyhow::Result<Sample> {
    let (meter, start) = (CpuMeter::start(pids)?, Instant::now());
    let end = start + duration;
    let [a, b, c] = clients.each_mut().map(|clients| clients.run(outstanding_each, end));
    let (a, b, c) = tokio::try_join!(a, b, c)?;
    Sample::of(&(a + b + c), start.elapsed(), &meter)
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
    async fn run(&mut self, outstanding: usize, end: Instant) -> anyhow::Result<Histogram<u64>> {
        let mut latencies_us = Histogram::new(3)?;
        let (mut requests, mut replies, mut now) = (Vec::new(), BytesMut::new(), Instant::now());
        loop {
            requests.clear();
            while now < end && self.sent_at.len() < outstanding {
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
