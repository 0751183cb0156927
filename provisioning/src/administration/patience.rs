//! For work on one node after another, which a busy node must not end halfway.

use std::time::Duration;

use tokio::time::Instant;
use tokio::time::error::Elapsed;

const PATIENCE: Duration = Duration::from_secs(120);

/// Tries again while a node is too slow to answer. One that refuses, or is down, ends it at once.
pub async fn outlast<T>(mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error) if error.is::<Elapsed>() && Instant::now() < deadline => {}
            outcome => return outcome,
        }
    }
}
