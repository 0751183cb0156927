//! Tests collateral that is stale, expired or unreachable.

use super::*;

#[tokio::test]
async fn a_dead_or_stale_pccs_raises_an_alarm_only_without_valid_cached_collateral() -> TestResult {
    let (mut cluster, pccs) = start().await?;
    let (port, kept) =
        (pccs_port(&cluster.sandbox), cluster.file.nodes[2].dir.join("collateral-kept.json"));
    drop(pccs);
    for (stale, words) in
        [(None, "cannot reach"), (Some(expired_collateral()), "the collateral expired at")]
    {
        let pccs = stale.map(|collateral| Pccs::start(port, collateral)).transpose()?;
        cluster.reconfigure(2, |_| ()).await?;
        cluster.await_voting(2).await?;
        assert_eq!(cluster.status(2).await?.attestation.collateral_alarm, None);

        cluster.reconfigure(2, |_| std::fs::remove_file(&kept).unwrap()).await?;
        await_status_text(&cluster, 2, words, |status| status.collateral_alarm).await?;
        assert_last_node_is_rejected(&cluster, "there is no collateral").await?;
        drop(pccs);
        let _fresh = Pccs::start(port, collateral_valid_for(30 * DAY))?;
        cluster.await_voting(2).await?;
        eventually(async || Ok(kept.metadata()?)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn collateral_that_expires_warns_early_stops_nothing_and_can_be_replaced() -> TestResult {
    let (mut cluster, _pccs) = start().await?;
    let dir = cluster.file.nodes[0].dir.clone();
    let supply = |duration| {
        std::fs::write(
            dir.join("by hand.json"),
            serde_json::to_vec(&collateral_valid_for(duration)).unwrap(),
        )
    };
    // Find the shortest lifetime that lets the node be admitted on this machine.
    let mut lifetimes = [4, 16, 48].into_iter();
    loop {
        let seconds = lifetimes.next().expect("no warning came before the expiry");
        let by_hand = |config: &mut NodeConfig| {
            std::fs::remove_file(dir.join("collateral-kept.json")).ok();
            config.collateral = Some(CollateralSource::File("by hand.json".into()));
        };
        supply(Duration::from_secs(seconds))?;
        cluster.reconfigure(0, by_hand).await?;
        let ready = async {
            cluster.await_voting(0).await?;
            await_status_text(&cluster, 0, "collateral expires at", |status| {
                status.collateral_alarm
            })
            .await
        };
        if timeout(Duration::from_secs(seconds), ready).await.is_ok_and(|ready| ready.is_ok()) {
            break;
        }
    }
    await_status_text(&cluster, 0, "this node's collateral expired at", |status| {
        status.collateral_alarm
    })
    .await?;

    cluster.kill(2..3).await?;
    assert_eq!(cluster.put(0, "/page", "after the expiry").await?, 204);
    cluster.restart(2..3)?;
    await_status_text(&cluster, 2, "the collateral expired at", |mut status| {
        status.refused.remove(&NodeId(0))
    })
    .await?;

    supply(30 * DAY)?;
    cluster.await_voting(2).await?;
    cluster.kill(1..2).await?;
    eventually(async || {
        ensure!(cluster.get(2, "/page").await?.body() == "after the expiry");
        Ok(())
    })
    .await?;
    assert_eq!(cluster.status(0).await?.attestation.collateral_alarm, None);
    Ok(())
}

#[tokio::test]
async fn a_host_with_a_slow_clock_wraps_no_secret_for_expired_collateral() -> TestResult {
    let (mut cluster, _pccs) = start().await?;
    let slow_clock = preload("slow_clock.c", cluster.sandbox.dir.path()).await?;
    cluster.kill(0..1).await?;
    cluster.restart_with_env(0..1, &[("LD_PRELOAD", &slow_clock)])?;
    cluster.await_voting(0).await?;

    let dir = cluster.file.nodes[2].dir.clone();
    let brief = serde_json::to_vec(&collateral_valid_for(Duration::from_secs(15)))?;
    std::fs::write(dir.join("by hand.json"), brief)?;
    let by_hand = |config: &mut NodeConfig| {
        std::fs::remove_file(dir.join("collateral-kept.json")).ok();
        config.collateral = Some(CollateralSource::File("by hand.json".into()));
    };
    cluster.reconfigure(2, by_hand).await?;
    cluster.await_voting(2).await?;
    await_status_text(&cluster, 2, "this node's collateral expired at", |status| {
        status.collateral_alarm
    })
    .await?;
    // The agreed time lags behind the nodes' clocks.
    tokio::time::sleep(Duration::from_secs(3)).await;

    let key = std::fs::read(cluster.options.dir.join("administrator-key.pem"))?;
    let status: serde_json::Value =
        serde_json::from_str(&cluster.troika(&["status", "--json"]).await?)?;
    let ClusterStatus { id, serial, nodes, settings, .. } =
        serde_json::from_value(status["cluster"].clone())?;
    let rotate =
        AdminAction::Reconfigure { term: 1, nodes, pillars: settings.pillars, owner_token: None };
    let signed = sign(&SigningKey::from_pem(&key)?, Some(id), serial + 1, rotate)?;
    let refused = AgentClient::connect(&cluster.file.nodes[0].console).await?.send(&signed).await;
    assert_fails(refused, "node 2 is refused: the collateral expired at");
    Ok(())
}
