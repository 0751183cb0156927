//! Patroni with two PostgreSQL servers.

use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal::SIGKILL;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::json;
use tokio::process::Child;
use troika_cluster_tests::Cluster;

use super::{etcd_urls, installed_clients, retry, serve, shell};
use crate::TestResult;

struct Member {
    patroni: Child,
    port: u16,
    data: std::path::PathBuf,
}

impl Member {
    fn start(cluster: &Cluster, index: u16) -> anyhow::Result<Self> {
        let (clients, dir) = (installed_clients()?, cluster.sandbox.dir.path());
        let (name, port) = (format!("member{index}"), cluster.sandbox.base_port + 90 + 2 * index);
        let [postgres, api] = [port, port + 1].map(|port| format!("127.0.0.1:{port}"));
        let data = dir.join(&name);
        let config = json!({
            "scope": "test",
            "name": name,
            "restapi": { "listen": api, "connect_address": api },
            "etcd3": {
                "protocol": "https",
                "hosts": etcd_urls(cluster).replace("https://", ""),
                "cacert": cluster.file.ca,
                "cert": "client/client.pem",
                "key": "client/client-key.pem",
            },
            "bootstrap": { "dcs": { "ttl": 20, "loop_wait": 2, "retry_timeout": 9 }, "initdb": ["no-sync"] },
            "postgresql": {
                "listen": postgres,
                "connect_address": postgres,
                "data_dir": data,
                "bin_dir": format!("{clients}/conda/bin"),
                "pgpass": dir.join(format!("{name}.pgpass")),
                "basebackup": ["no-sync", { "checkpoint": "fast" }],
                "parameters": { "unix_socket_directories": "" },
                "authentication": { "superuser": { "username": "postgres" }, "replication": { "username": "replica" } },
            },
        });
        std::fs::write(dir.join(format!("{name}.yml")), config.to_string())?;
        // PostgreSQL refuses to run as root.
        let as_user = if dir.metadata()?.uid() == 0 {
            "unshare --map-user=65534 --map-group=65534"
        } else {
            ""
        };
        let patroni =
            serve(cluster, &name, &format!("{as_user} '{clients}/python/bin/patroni' {name}.yml"))?;
        Ok(Self { patroni, port, data })
    }

    fn psql(&self, statement: &str) -> anyhow::Result<String> {
        let (clients, port) = (installed_clients()?, self.port);
        Ok(format!(
            "'{clients}/conda/bin/psql' -h 127.0.0.1 -p {port} -U postgres -Atc '{statement}'"
        ))
    }
}

/// Patroni starts PostgreSQL in a session of its own, so it would outlive Patroni.
impl Drop for Member {
    fn drop(&mut self) {
        _ = self.patroni.start_kill();
        let text = std::fs::read_to_string(self.data.join("postmaster.pid")).unwrap_or_default();
        if let Some(Ok(pid)) = text.lines().next().map(str::parse) {
            _ = kill(Pid::from_raw(pid), SIGKILL);
        }
    }
}

#[tokio::test]
#[ignore = "needs `tools/install clients`"]
async fn patroni_keeps_its_primary_when_a_node_dies_and_fails_over_when_the_primary_does()
-> TestResult {
    let mut cluster = Cluster::start().await?;
    cluster
        .troika(&[
            "token",
            "create",
            "patroni",
            "--write",
            "--keys",
            "/service/",
            "--certificate",
            "client",
        ])
        .await?;
    let primary = Member::start(&cluster, 0)?;
    retry(&cluster, &format!("curl --fail http://127.0.0.1:{}/primary", primary.port + 1)).await?;
    shell(&cluster, &primary.psql("create table numbers as select 1 as n")?).await?;
    let standby = Member::start(&cluster, 1)?;
    retry(&cluster, &standby.psql("select from numbers")?).await?;

    let leader = cluster.leader(0).await?;
    cluster.kill(leader..leader + 1).await?;
    // Longer than the primary's lease, which it must therefore renew.
    tokio::time::sleep(std::time::Duration::from_secs(25)).await;
    shell(&cluster, &primary.psql("insert into numbers values (2)")?).await?;
    retry(&cluster, &format!("{} | grep -x 3", standby.psql("select sum(n) from numbers")?))
        .await?;
    assert_eq!(shell(&cluster, &standby.psql("select pg_is_in_recovery()")?).await?, "t");

    drop(primary);
    retry(&cluster, &standby.psql("insert into numbers values (4)")?).await?;
    assert_eq!(shell(&cluster, &standby.psql("select sum(n) from numbers")?).await?, "7");
    Ok(())
}
