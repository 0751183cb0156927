//! For work on one node after another, which a busy node must not end halfway.

use std::fmt;
use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(120);
/// A node that was held up answers before it has caught up.
const GRACE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);

/// Says that a node answers, and may yet vote.
#[derive(Debug)]
pub struct NotVoting(pub String);

impl fmt::Display for NotVoting {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Tries again while a node is too slow to answer, or catches up. One that refuses, or is down,
/// ends it at once.
pub async fn outlast<T>(mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (deadline, mut grace_ends) = (Instant::now() + PATIENCE, None);
    loop {
        let (outcome, now) = (attempt().await, Instant::now());
        match outcome {
            Err(error) if error.is::<Elapsed>() && now < deadline => {}
            Err(error)
                if error.is::<NotVoting>() && now < *grace_ends.get_or_insert(now + GRACE) =>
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
    async fn a_node_that_catches_up_is_asked_again_and_one_that_is_down_is_not() {
        let mut outcomes =
            [Err(anyhow!(NotVoting("not yet".into()))), Err(anyhow!("down")), Ok(())].into_iter();
        let outcome = outlast(async || outcomes.next().unwrap()).await;
        assert_eq!(outcome.unwrap_err().to_string(), "down");
    }
}
