//! The classic anomalies, each in both modes.

use serde_json::{Value, json};
use tokio::try_join;
use troika_cluster_tests::Cluster;

use super::{MODES, Txn, await_listed, store, stored};
use crate::TestResult;

async fn pair<'a>(cluster: &'a Cluster, mode: &str) -> anyhow::Result<(Txn<'a>, Txn<'a>)> {
    Ok((Txn::begin(cluster, mode).await?, Txn::begin(cluster, mode).await?))
}

#[tokio::test]
async fn there_is_no_dirty_read() -> TestResult {
    let cluster = Cluster::start().await?;
    for (waiters, mode) in MODES.into_iter().enumerate() {
        store(&cluster, &[("x", "clean")]).await?;
        let (writer, reader) = pair(&cluster, mode).await?;
        writer.put("x", "dirty").await?;
        assert_eq!([writer.get("x").await?, stored(&cluster, "x").await?], ["dirty", "clean"]);
        let abort = async {
            await_listed(&cluster, 2, waiters).await?;
            writer.request_ok("abort", Value::Null).await
        };
        assert_eq!(try_join!(reader.get("x"), abort)?.0, "clean", "{mode}");
        reader.commit().await?;
    }
    Ok(())
}

#[tokio::test]
async fn there_is_no_lost_update() -> TestResult {
    let cluster = Cluster::start().await?;
    for mode in MODES {
        store(&cluster, &[("x", "10")]).await?;
        let (first, second) = pair(&cluster, mode).await?;
        assert_eq!([first.get("x").await?, second.get("x").await?], ["10"; 2]);
        first.put("x", "11").await?;
        first.commit().await?;
        second.assert_write_conflicts("x", "15").await?;
        assert_eq!(stored(&cluster, "x").await?, "11", "{mode}");
    }
    Ok(())
}

#[tokio::test]
async fn there_is_no_read_skew() -> TestResult {
    let cluster = Cluster::start().await?;
    for (waiters, mode) in MODES.into_iter().enumerate() {
        store(&cluster, &[("x", "50"), ("y", "50")]).await?;
        let (reader, mover) = pair(&cluster, mode).await?;
        assert_eq!(reader.get("x").await?, "50");
        let puts = [("x", "20"), ("y", "80")]
            .map(|(key, value)| json!({ "put": { "key": key, "value": value } }));
        let read_on = async {
            // The writing transaction has either committed or is blocked.
            await_listed(&cluster, 1 + waiters, waiters).await?;
            assert_eq!(reader.get("y").await?, "50", "{mode}");
            reader.commit().await
        };
        try_join!(mover.request_ok("commit", json!({ "steps": puts })), read_on)?;
        assert_eq!(stored(&cluster, "y").await?, "80");
    }
    Ok(())
}

#[tokio::test]
async fn there_is_no_write_skew() -> TestResult {
    let cluster = Cluster::start().await?;
    for mode in MODES {
        store(&cluster, &[("x", "on call"), ("y", "on call")]).await?;
        let (first, second) = pair(&cluster, mode).await?;
        assert_eq!([first.get("y").await?, second.get("x").await?], ["on call"; 2]);
        first.put("x", "away").await?;
        first.commit().await?;
        second.assert_write_conflicts("y", "away").await?;
        assert_eq!(stored(&cluster, "y").await?, "on call", "{mode}");
    }
    Ok(())
}

#[tokio::test]
async fn there_is_no_phantom() -> TestResult {
    let cluster = Cluster::start().await?;
    for (waiters, mode) in MODES.into_iter().enumerate() {
        let [room, a, b, c] = ["", "a", "b", "c"].map(|name| format!("{mode}/{name}"));
        let (first, second) = pair(&cluster, mode).await?;
        assert_eq!([first.count(&room).await?, second.count(&room).await?], [0; 2]);
        first.put(&a, "booked").await?;
        first.commit().await?;
        second.assert_write_conflicts(&b, "booked").await?;

        let (reader, inserter) = pair(&cluster, mode).await?;
        assert_eq!(reader.count(&room).await?, 1);
        let insert = json!({ "steps": [{ "put": { "key": c, "value": "booked" } }] });
        let read_again = async {
            await_listed(&cluster, 1 + waiters, waiters).await?;
            assert_eq!(reader.count(&room).await?, 1, "{mode}");
            reader.commit().await
        };
        try_join!(inserter.request_ok("commit", insert), read_again)?;
    }
    Ok(())
}
