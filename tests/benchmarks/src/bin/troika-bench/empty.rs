//! A cluster that orders empty requests, from clients that each wait for their reply.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::{Buf, BufMut, BytesMut};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use troika_attest::EvidenceVerifier;
use troika_cluster_tests::{Sandbox, binary_path, eventually};
use troika_provisioning::dev::{DevOptions, DevPlan, LocalCluster};

use crate::cpu::CpuMeter;
use crate::report::RunSample;

pub struct EmptyCluster {
    clients: Vec<NodeClient>,
    pub pids: Vec<u32>,
    cluster: LocalCluster,
    _sandbox: Sandbox,
}

impl EmptyCluster {
    pub async fn start(
        batching: bool,
        change: impl FnOnce(&mut DevOptions),
    ) -> anyhow::Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut options = sandbox.options();
        change(&mut options);
        let mut plan = DevPlan::prepare(&options)?;
        plan.settings.batching = batching;
        for (dir, config) in &mut plan.nodes {
            config.program = Some(binary_path("troika-empty-replica")?);
            config.save(dir)?;
        }
        let addresses: Vec<_> = plan.nodes.iter().map(|(_, config)| config.https).collect();
        let mut cluster = LocalCluster::spawn(plan, &binary_path("troika")?)?;
        cluster.bootstrap(&EvidenceVerifier::INTEL).await?;

        // A node may start again once it has joined.
        let connect = |address| eventually(async move || NodeClient::connect(address).await);
        let clients = try_join_all(addresses.into_iter().map(connect)).await?;
        let pids = cluster.file.nodes.iter().map(|node| node.pid).collect();
        Ok(Self { clients, pids, cluster, _sandbox: sandbox })
    }

    /// Each node gets an equal share of the `outstanding` requests.
    pub async fn measure(
        &mut self,
        outstanding: usize,
        duration: Duration,
    ) -> anyhow::Result<RunSample> {
        let (meter, start) = (CpuMeter::start(&self.pids)?, Instant::now());
        let (share, end) = (outstanding / self.clients.len(), start + duration);
        let each =
            try_join_all(self.clients.iter_mut().map(|clients| clients.run(share, end))).await?;
        RunSample::from_histogram(&each.into_iter().sum(), start.elapsed(), &meter)
    }

    pub async fn stop(self) {
        self.cluster.stop().await;
    }
}

/// Simulates all clients of one node over a single connection.
struct NodeClient {
    stream: TcpStream,
    sent_at: HashMap<u64, Instant>,
    next_id: u64,
}

impl NodeClient {
    /// Returns once the node has answered.
    async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        let mut stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        stream.write_u64(0).await?;
        stream.read_u64().await?;
        Ok(Self { stream, sent_at: HashMap::new(), next_id: 0 })
    }

    /// Sends requests until `end`, and then waits for the outstanding replies.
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
