//! `troika etcd import`, from a real etcd that demands a client certificate.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use troika_cluster_tests::{Cluster, binary_path, eventually};
use troika_provisioning::ClusterFile;

use super::services::health_of;
use super::{RealEtcd, make_certificate, post, shell};
use crate::{TestResult, assert_fails};

const TLS_FLAGS: &str = "--cacert ca.pem --cert etcd.pem --key etcd-key.pem";

#[tokio::test]
async fn an_import_follows_a_real_etcd_and_resumes_with_its_revisions_and_leases() -> TestResult {
    let cluster = Cluster::start().await?;
    make_certificate(&cluster, "ca", "ca", None).await?;
    make_certificate(&cluster, "etcd", "etcd", Some(("ca", "subjectAltName=IP:127.0.0.1"))).await?;
    let dir = cluster.sandbox.dir.path().display();
    let flags = format!(
        "--client-cert-auth --trusted-ca-file={dir}/ca.pem --cert-file={dir}/etcd.pem --key-file={dir}/etcd-key.pem"
    );
    let mut etcd = RealEtcd::start("https", &Vec::from_iter(flags.split(' ')))?;
    let timeouts = "--dial-timeout=60s --command-timeout=60s";
    let source = format!("etcdctl {timeouts} --endpoints {} {TLS_FLAGS}", etcd.url);
    let (url, ca, token) =
        (&cluster.file.nodes[1].url, cluster.file.ca.display(), &cluster.file.token);
    let target = format!("etcdctl {timeouts} --endpoints {url} --cacert '{ca}' --user me:{token}");
    let on_source = async |line: &str| shell(&cluster, &format!("E='{source}'; {line}")).await;

    let lease = on_source("$E lease grant 600").await?.split(' ').nth(1).unwrap().to_owned();
    on_source(&format!(
        "for t in $(seq 24); do {{ echo; seq -f \"put many/$t/%g v\" 100; echo; echo; }} | $E txn; done
        $E put a 1; $E put a 2; $E put leased 3 --lease {lease}; $E put gone 4; $E del gone
        head -c 1500000 /dev/zero | $E put long"
    ))
    .await?;

    let line = format!(
        "etcd import --from https://127.0.0.1:{},{} {TLS_FLAGS}",
        cluster.sandbox.base_port + 99,
        etcd.url
    );
    let import = Vec::from_iter(line.split(' '));
    assert_fails(cluster.troika(&import[..4]).await, "no TLS connection");
    post(&cluster, "kv/put", json!({ "key": "YQ==" })).await?;
    assert_fails(cluster.troika(&import).await, "without keys");
    post(&cluster, "kv/deleterange", json!({ "key": "YQ==" })).await?;

    let mut follow = Command::new(binary_path("troika")?);
    follow
        .arg("--cluster")
        .arg(cluster.options.dir.join(ClusterFile::NAME))
        .args(&import)
        .arg("--follow");
    let mut following = follow
        .current_dir(cluster.sandbox.dir.path())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut notes = BufReader::new(following.stderr.take().unwrap()).lines();
    while !notes.next_line().await?.unwrap().starts_with("Following the source from revision 31.") {
    }
    etcd.restart().await?;
    on_source("$E del --prefix many/; $E put a 5").await?;
    eventually(async || {
        let status = post(&cluster, "maintenance/status", json!({})).await?;
        anyhow::ensure!(status["header"]["revision"] == "33", "{status}");
        Ok(())
    })
    .await?;
    assert_fails(post(&cluster, "kv/put", json!({ "key": "YQ==" })).await, "being imported");
    let begun = cluster
        .request(0, "POST /_troika/txn", &[("authorization", &cluster.bearer())], "")
        .await?;
    assert_eq!(begun.status(), 503);
    assert_eq!(health_of(&cluster, 0).await?, [200, 503, 200, 503]);
    following.kill().await?;
    eventually(async || {
        let status = cluster.troika(&["status"]).await?;
        anyhow::ensure!(status.contains("until `troika etcd import` has finished"), "{status}");
        Ok(())
    })
    .await?;

    on_source("$E put b 6").await?;
    assert_eq!(
        cluster.troika(&import).await?,
        "Imported and verified 4 keys and 1 leases, up to revision 34."
    );
    for line in [
        "get --prefix '' --rev 31",
        "get --prefix ''",
        &format!("lease timetolive --keys {lease}"),
        "put a 7 --prev-kv",
        &format!("lease revoke {lease}"),
        "get --prefix ''",
    ] {
        let mut answers = Vec::new();
        for etcdctl in [&source, &target] {
            let mut answer: Value = serde_json::from_str(
                &shell(&cluster, &format!("{etcdctl} -w json {line}")).await?,
            )?;
            let fields = answer.as_object_mut().unwrap();
            let revision = fields.remove("header").map(|mut header| header["revision"].take());
            fields.retain(|name, _| {
                !["cluster_id", "member_id", "raft_term", "ttl"].contains(&&name[..])
            });
            answers.push((revision, answer));
        }
        assert!(answers[0] == answers[1], "{line}");
    }
    assert_fails(cluster.troika(&["etcd", "abort-import"]).await, "no import is in progress");
    Ok(())
}
