//! Writers that store new pages as fast as they can while a test injects faults.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::ensure;
use hyper::Method;
use tokio::task::JoinSet;
use troika_cluster_tests::{Cluster, eventually};

const WRITERS_PER_NODE: usize = 4;

#[derive(Default)]
struct WriteStats {
    acknowledged: Vec<String>,
    longest_wait: Duration,
    stopping: bool,
}

pub struct Load {
    stats: Arc<Mutex<WriteStats>>,
    writers: JoinSet<anyhow::Result<()>>,
}

impl Load {
    /// Every write must return 201. A write that executed twice would return 204.
    pub async fn start(
        cluster: &Cluster,
        nodes: impl Iterator<Item = usize>,
    ) -> anyhow::Result<Self> {
        let mut load = Self { stats: Arc::default(), writers: JoinSet::new() };
        for (writer, node) in nodes.flat_map(|node| [node; WRITERS_PER_NODE]).enumerate() {
            let (mut connection, stats) = (cluster.connect(node).await?, load.stats.clone());
            load.writers.spawn(async move {
                for page in 0.. {
                    let (path, sent) = (format!("/{node}/{writer}/{page}"), Instant::now());
                    let status = connection.send(Method::PUT, &path, path.clone()).await?.status();
                    ensure!(status == 201, "{path} gave {status}");
                    let mut stats = stats.lock().unwrap();
                    stats.acknowledged.push(path);
                    stats.longest_wait = stats.longest_wait.max(sent.elapsed());
                    if stats.stopping {
                        break;
                    }
                }
                Ok(())
            });
        }
        Ok(load)
    }

    pub async fn await_more(&mut self, writes: usize) -> anyhow::Result<()> {
        let done = || self.stats.lock().unwrap().acknowledged.len();
        let goal = done() + writes;
        let progress = eventually(async || {
            ensure!(done() >= goal, "only {} of {goal} writes are done", done());
            Ok(())
        });
        tokio::select! {
            reached = progress => reached,
            Some(failed) = self.writers.join_next() => failed?,
        }
    }

    /// Reads the latest acknowledged writes, and a sample of the rest, back through `node`.
    /// Returns the longest that any write took.
    pub async fn finish(self, cluster: &Cluster, node: usize) -> anyhow::Result<Duration> {
        self.stats.lock().unwrap().stopping = true;
        self.writers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
        let WriteStats { acknowledged, longest_wait, .. } =
            std::mem::take(&mut *self.stats.lock().unwrap());
        let mut connection = cluster.connect(node).await?;
        let latest_first = acknowledged.iter().rev().enumerate();
        for (_, path) in latest_first.filter(|(age, _)| *age < 2000 || age % 20 == 0) {
            assert_eq!(connection.send(Method::GET, path, "").await?.body(), path);
        }
        Ok(longest_wait)
    }
}
