//! Backups, and restoring one.

use std::process::Stdio;
use std::time::Duration;

use anyhow::ensure;
use http_body_util::BodyExt;
use hyper::{Method, Request};
use memchr::memmem::find;
use tokio::time::timeout;
use troika_agent::client::{HostHttpsClient, full_body};
use troika_cluster_tests::eventually;
use troika_cluster_tests::fleet::Fleet;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};

use super::{ALL, served_chain, share_flags};
use crate::{TestResult, assert_fails, random_bytes};

#[tokio::test]
async fn a_backup_under_load_restores_into_a_new_cluster_unless_it_is_altered() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let listed = fleet.json("recovery create --threshold 3 --shares 5").await?;
    let (enough, large) = (share_flags(&listed, &[4, 0, 2]), random_bytes(1, 12 << 20));
    fleet.put(0, "/large", large.clone()).await?;
    fleet.put(0, "/a-secret-name", "a secret text").await?;
    let writer = fleet.troika("token create writer --write --prefix / --keys a").await?;
    let value = "AAAA".repeat(400_000);
    let key = format!(r#"{{"key": "YQ==", "value": "{value}"}}"#);
    assert_eq!(
        fleet.request(1, Some(&writer), Method::POST, "/v3/kv/put", key).await?.status(),
        200
    );
    let certificate = self_signed(CertificatePurpose::LoopbackServer, "own", generate_tls_key()?)?;
    std::fs::write(fleet.path("own.pem"), certificate.to_pem()?)?;
    fleet.troika("tls import --cert own.pem").await?;

    // In a consistent snapshot the counters are equal, or the first is ahead by one.
    let counting = async {
        for count in 0_u32.. {
            fleet.put(1, "/first", count.to_string()).await?;
            fleet.put(2, "/second", count.to_string()).await?;
        }
        anyhow::Ok(())
    };
    let backing_up = async {
        eventually(async || {
            ensure!(fleet.request(0, None, Method::GET, "/second", "").await?.status() == 200);
            Ok(())
        })
        .await?;
        fleet.troika("backup file").await.map(drop)
    };
    tokio::select! { ended = counting => ended?, ended = backing_up => ended? }
    fleet.put(0, "/page", "too late").await?;
    let late = r#"{"key": "YWI=", "value": ""}"#;
    let revision_of_a_put = async |fleet: &Fleet, machine| {
        let put = fleet.request(machine, Some(&writer), Method::POST, "/v3/kv/put", late).await?;
        let put: serde_json::Value = serde_json::from_slice(put.body())?;
        anyhow::Ok(put["header"]["revision"].as_str().unwrap().parse::<u64>()?)
    };
    let seen = revision_of_a_put(&fleet, 0).await?;
    let modified =
        fleet.request(0, None, Method::GET, "/page", "").await?.headers()["last-modified"].clone();

    let bytes = std::fs::read(fleet.path("file"))?;
    assert!(
        [&b"a-secret-name"[..], b"a secret text", &large[..32]]
            .iter()
            .all(|secret| find(&bytes, secret).is_none())
    );
    fleet.troika("backup verify file").await?;
    assert!(
        fleet.troika(&format!("backup verify file {enough}")).await?.contains("entries decrypt")
    );
    let flipped = |at: usize| [&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat();
    let corrupted = [40, 200, 2000, bytes.len() / 2, bytes.len() - 1].map(flipped);
    for altered in corrupted
        .into_iter()
        .chain([bytes[..bytes.len() - 70].to_vec(), [&bytes[..], b"\n"].concat()])
    {
        std::fs::write(fleet.path("altered"), altered)?;
        assert_fails(fleet.troika("backup verify altered").await, "damaged");
    }

    fleet.kill(&ALL).await?;
    fleet.add(ALL.len()).await?;
    let new = Vec::from_iter(ALL.len()..2 * ALL.len());
    fleet.write_spec("new.toml", &new, "")?;
    let with_old_file = fleet.troika(&format!("restore file --into new.toml {enough}")).await;
    assert_fails(with_old_file, "name a new file with --cluster");
    std::fs::rename(fleet.path(".troika/cluster.json"), fleet.path("lost.json"))?;
    std::fs::remove_file(fleet.path(".troika/administrator-key.pem"))?;
    assert_fails(
        fleet.troika(&format!("restore altered --into new.toml {enough}")).await,
        "altered or damaged",
    );
    assert_fails(
        fleet
            .troika(&format!("restore file --into new.toml {}", share_flags(&listed, &[0, 1])))
            .await,
        "3 different shares are needed, not 2",
    );

    // Interrupt the restore once the new cluster exists. It serves nothing until a second run
    // finishes.
    let restore = format!("restore file --into new.toml {enough}");
    let mut first = fleet.command(&restore)?.stderr(Stdio::null()).spawn()?;
    eventually(async || {
        ensure!(fleet.file()?.pending_bootstrap.is_none());
        Ok(())
    })
    .await?;
    first.kill().await?;
    let early =
        eventually(async || fleet.request(new[0], None, Method::GET, "/page", "").await).await?;
    assert!(early.status() == 503 && find(early.body(), b"being restored").is_some(), "{early:?}");
    fleet.troika(&restore).await?;
    assert_fails(fleet.troika(&restore).await, "does not wait for this backup");

    for (path, body) in
        [("/page", &b"kept"[..]), ("/large", &large), ("/a-secret-name", b"a secret text")]
    {
        fleet.expect_page(&new, path, body).await?;
    }
    let count = async |path| {
        anyhow::Ok(
            str::from_utf8(fleet.request(new[0], None, Method::GET, path, "").await?.body())?
                .parse::<i64>()?,
        )
    };
    assert!((0..=1).contains(&(count("/first").await? - count("/second").await?)));
    assert_eq!(fleet.request(4, Some(&writer), Method::PUT, "/new", "").await?.status(), 201);
    let key =
        fleet.request(4, Some(&writer), Method::POST, "/v3/kv/range", r#"{"key": "YQ=="}"#).await?;
    assert!(
        find(
            key.body(),
            format!(r#""mod_revision":"2","version":"1","value":"{value}""#).as_bytes()
        )
        .is_some()
    );
    // Clients that have seen more than the backup holds must notice.
    assert!(revision_of_a_put(&fleet, 4).await? > seen);
    let watch =
        format!(r#"{{"create_request": {{"key": "YWI=", "start_revision": {}}}}}"#, seen + 1);
    let request =
        Request::post("/v3/watch").header("authorization", &writer).body(full_body(watch))?;
    let mut connection = HostHttpsClient::unauthenticated()?.connect(&fleet.url(4)?, None).await?;
    let (mut events, mut received) =
        (connection.send_streaming(request).await?.into_body(), Vec::new());
    while find(&received, b"compact_revision").is_none() {
        let frame = timeout(Duration::from_secs(30), events.frame()).await?.unwrap()?;
        received.extend(frame.into_data().unwrap_or_default());
    }
    let request =
        Request::get("/page").header("if-modified-since", modified).body(full_body(""))?;
    let mut connection = HostHttpsClient::unauthenticated()?.connect(&fleet.url(4)?, None).await?;
    assert_eq!(connection.exchange(request).await?.body(), "kept");
    assert_eq!(served_chain(&fleet, 5).await?, certificate.chain);
    let log = fleet.troika("audit").await?;
    assert!(log.contains("imported a certificate") && log.contains("restored the backup"), "{log}");
    Ok(())
}

#[tokio::test]
async fn each_node_keeps_its_latest_scheduled_backups() -> TestResult {
    let fleet = Fleet::formed().await?;
    let listed = fleet.json("recovery create").await?;
    assert_fails(fleet.troika("backup schedule --every 1s --keep 0").await, "must keep a backup");
    fleet.troika("backup schedule --every 1s --keep 2").await?;
    for &machine in &*ALL {
        eventually(async || {
            let events = fleet.agent(machine).await?.events().await?;
            ensure!(
                events
                    .iter()
                    .filter(|one| one.kind.to_string().starts_with("wrote the backup"))
                    .count()
                    >= 3
            );
            Ok(())
        })
        .await?;
    }
    fleet.troika("backup schedule --off").await?;
    for &machine in &*ALL {
        let kept = eventually(async || {
            let names = std::fs::read_dir(fleet.dir(machine).join("backups"))?
                .map(|entry| entry.unwrap().file_name().into_string().unwrap());
            let names: Vec<_> = names.collect();
            ensure!(
                names.len() == 2 && names.iter().all(|name| name.ends_with(".troika-backup")),
                "{names:?}"
            );
            Ok(names.into_iter().max().unwrap())
        });
        let verify = format!(
            "backup verify machine-{machine}/backups/{} {}",
            kept.await?,
            share_flags(&listed, &[0, 1])
        );
        let summary = fleet.json(&verify).await?;
        assert!(summary["entries"].as_u64() > Some(0) && summary["node"] == machine);
    }
    Ok(())
}
