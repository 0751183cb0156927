//! Tests WebDAV with third-party clients.

use tokio::process::Command;
use troika_cluster_tests::Cluster;

use crate::{TestResult, random_bytes, write_files};

async fn run(cluster: &Cluster, command: &mut Command) -> anyhow::Result<String> {
    let output = command
        .current_dir(cluster.sandbox.dir.path())
        .env("no_proxy", "*")
        .kill_on_drop(true)
        .output()
        .await?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    anyhow::ensure!(output.status.success(), "{text}");
    Ok(text)
}

#[tokio::test]
async fn litmus_passes() -> TestResult {
    let cluster = Cluster::start().await?;
    let report = run(
        &cluster,
        Command::new("litmus").args([&cluster.file.nodes[1].url, "anyone", &cluster.file.token]),
    )
    .await?;
    let summaries: Vec<_> = report.lines().filter(|line| line.contains("summary for")).collect();
    assert!(
        summaries.len() == 5 && summaries.iter().all(|line| line.ends_with(" 0 failed. 100.0%")),
        "{report}"
    );
    assert!(report.contains("`locks': of 41 tests run"), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_folder_of_32_000_pages_is_copied_once_for_its_idempotency_key() -> TestResult {
    let cluster = Cluster::start().await?;
    let token = cluster.bearer();
    let copy = async |from: &str, to: &str| {
        let headers = [("authorization", &*token), ("destination", to), ("idempotency-key", to)];
        anyhow::Ok(cluster.request(1, &format!("COPY {from}"), &headers, "").await?.status())
    };
    assert_eq!(cluster.put(0, "/0/page", "text").await?, 201);
    for size in 0..15 {
        assert_eq!(copy("/0/", &format!("/half-{size}/")).await?, 201);
        let line = &format!("MOVE /half-{size}/");
        let headers = [("authorization", &*token), ("destination", &format!("/0/{size}/"))];
        assert_eq!(cluster.request(0, line, &headers, "").await?.status(), 201);
    }
    // A second copy would replace the first, and get 204.
    assert_eq!([copy("/0/", "/1/").await?, copy("/0/", "/1/").await?], [201, 201]);
    assert_eq!(cluster.get(2, "/1/14/13/7/0/page").await?.body(), "text");
    Ok(())
}

#[tokio::test]
async fn a_folder_survives_a_round_trip_through_rclone() -> TestResult {
    let cluster = Cluster::start().await?;
    let (film, text) = (random_bytes(1, 2_000_000), "line\n".repeat(9000));
    write_files(
        &cluster,
        &[
            ("up/a film.bin", &film),
            ("up/Ünï/<&>\"'%41 #?;+.txt", text.as_bytes()),
            ("up/Ünï/深/empty", b""),
            ("up/gone", b"x"),
        ],
    )?;
    (0..300).try_for_each(|file| write_files(&cluster, &[(&format!("up/many/{file}"), b"n")]))?;
    let rclone = async |node: usize, arguments: &[&str]| {
        let mut rclone = Command::new("rclone");
        rclone
            .args(["--config", "rclone.conf", "--retries", "1", "--transfers", "16", "--ca-cert"])
            .arg(&cluster.file.ca);
        rclone.args([
            "--webdav-url",
            &cluster.file.nodes[node].url,
            "--webdav-bearer-token",
            &cluster.file.token,
        ]);
        run(&cluster, rclone.args(arguments)).await
    };
    rclone(0, &["copy", "up", ":webdav:first"]).await?;
    std::fs::remove_file(cluster.sandbox.dir.path().join("up/gone"))?;
    rclone(1, &["sync", "up", ":webdav:first"]).await?;
    rclone(1, &["move", ":webdav:first", ":webdav:second"]).await?;
    rclone(2, &["copy", ":webdav:second", "down"]).await?;
    run(&cluster, Command::new("diff").args(["--recursive", "up", "down"])).await?;
    rclone(2, &["purge", ":webdav:second"]).await?;
    assert_eq!(cluster.get(0, "/second/many/7").await?.status(), 404);
    Ok(())
}
