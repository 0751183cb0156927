//! Real processes, real sockets and real TLS, driven from outside.

#![cfg(test)]

mod disks;
mod faults;
mod garbage;
mod history;
mod lifecycle;
mod links;
mod load;
mod outages;
mod restarts;
mod site;

use bytes::Bytes;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use troika_cluster_tests::Cluster;

type Outcome = anyhow::Result<()>;

fn noise(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    rand_chacha::ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}

/// Sends bytes inside TLS, and returns all that comes back until the node closes the connection.
async fn converse(cluster: &Cluster, node: usize, request: &[u8]) -> anyhow::Result<String> {
    let mut stream = cluster.client.handshake(&cluster.file.nodes[node].url).await?;
    let mut answer = Vec::new();
    stream.write_all(request).await.ok();
    stream.read_to_end(&mut answer).await.ok();
    Ok(String::from_utf8_lossy(&answer).into_owned())
}
