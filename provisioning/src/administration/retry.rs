//! Retries for rolling operations, so that a busy node does not abort one halfway.

use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep};

const TIMEOUT: Duration = Duration::from_secs(120);
/// A node that was delayed responds before it has caught up.
const GRACE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);

/// The node responds, but does not vote yet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotVotingError(pub String);

/// Retries while a node times out or is catching up. Any other error, such as a rejection or a
/// refused connection, is returned at once.
pub async fn retry_while_busy<T>(
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (deadline, mut grace_ends) = (Instant::now() + TIMEOUT, None);
    loop {
        let (outcome, now) = (attempt().await, Instant::now());
        match outcome {
            Err(error) if error.is::<Elapsed>() && now < deadline => {}
            Err(error)
                if error.is::<NotVotingError>() && now < *grace_ends.get_or_insert(now + GRACE) =>
            {
                sleep(PAUSE).await
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[tokio::test]
    async fn a_node_that_is_catching_up_is_retried_and_one_that_is_down_is_not() {
        let mut outcomes =
            [Err(anyhow!(NotVotingError("not yet".into()))), Err(anyhow!("down")), Ok(())]
                .into_iter();
        let outcome = retry_while_busy(async || outcomes.next().unwrap()).await;
        assert_eq!(outcome.unwrap_err().to_string(), "down");
    }
}
