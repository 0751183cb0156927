//! ACME, against Pebble.

use std::path::Path;
use std::process::Stdio;

use anyhow::ensure;
use hyper::Method;
use serde_json::json;
use tokio::process::{Child, Command};
use troika_agent::client::HostHttpsClient;
use troika_cluster_tests::fleet::{Fleet, PLAIN};
use troika_cluster_tests::{Cluster, eventually};
use troika_platform::certificates::{
    CertificatePurpose, KeyAndChain, generate_tls_key, self_signed,
};

use super::{ALL, PortForwarder, served_chain};
use crate::{TestResult, assert_fails};

struct Pebble {
    process: Child,
    server: KeyAndChain,
    directory: String,
    /// The port from which Pebble fetches challenges.
    challenges: u16,
}

impl Pebble {
    /// Starts Pebble with no accounts. Writes `server.pem`, its HTTPS certificate, and `root.pem`.
    async fn start(dir: &Path, first_port: u16, validity_seconds: u32) -> anyhow::Result<Self> {
        let [directory, management, challenges] = [0, 1, 2].map(|offset| first_port + offset);
        let server =
            self_signed(CertificatePurpose::LoopbackServer, "pebble", generate_tls_key()?)?;
        std::fs::write(dir.join("server.pem"), server.chain[0].to_pem()?)?;
        std::fs::write(dir.join("server-with-key.pem"), server.to_pem()?)?;
        let config = json!({ "pebble": {
            "listenAddress": format!("127.0.0.1:{directory}"),
            "managementListenAddress": format!("127.0.0.1:{management}"),
            "certificate": "server-with-key.pem",
            "privateKey": "server-with-key.pem",
            "httpPort": challenges,
            "certificateValidityPeriod": validity_seconds,
        } });
        std::fs::write(dir.join("pebble.json"), config.to_string())?;
        let process = Command::new("pebble")
            .current_dir(dir)
            .args(["-config", "pebble.json"])
            .env_clear()
            .envs([
                ("PEBBLE_VA_NOSLEEP", "1"),
                ("PEBBLE_WFE_NONCEREJECT", "0"),
                ("PEBBLE_AUTHZREUSE", "0"),
            ])
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let root = eventually(async || {
            HostHttpsClient::unauthenticated()?
                .connect(&format!("https://127.0.0.1:{management}"), None)
                .await?
                .get_within("/roots/0", 256 * 1024)
                .await
        });
        std::fs::write(dir.join("root.pem"), root.await?.body())?;
        let directory = format!("https://127.0.0.1:{directory}/dir");
        Ok(Self { process, server, directory, challenges })
    }
}

#[tokio::test]
async fn a_certificate_comes_through_any_node_is_renewed_and_can_be_replaced_once_expired()
-> TestResult {
    let mut fleet = Fleet::formed().await?;
    let Pebble { process: _pebble, server, directory, challenges } =
        Pebble::start(&fleet.path(""), fleet.port(9, 0), 12).await?;

    let acme = format!("tls acme 127.0.0.1 --directory {directory} --server-ca server.pem");
    assert_fails(
        fleet.troika(&format!("{acme} --roots root.pem")).await,
        "could not fetch the challenge",
    );
    assert!(fleet.troika("status").await?.contains("ACME failed"));
    // Pebble fetches each challenge three times, so the round robin reaches each node.
    let mut router = PortForwarder::default();
    router
        .forward(challenges, ALL.iter().map(|machine| fleet.port(*machine, PLAIN)).collect())
        .await?;
    assert_fails(fleet.troika(&acme).await, "does not lead to a trusted root");
    assert_eq!(fleet.json(&format!("{acme} --roots root.pem")).await?["origin"], "acme");

    let (browser, first) =
        (HostHttpsClient::trusting(&fleet.path("root.pem"))?, served_chain(&fleet, 0).await?);
    let mut held = eventually(async || browser.connect(&fleet.url(0)?, None).await).await?;
    for &machine in &*ALL {
        eventually(async || {
            ensure!(served_chain(&fleet, machine).await?[0] != first[0], "it is not renewed");
            Ok(())
        })
        .await?;
    }
    assert_eq!(held.send(Method::GET, "/page", "").await?.body(), "kept");

    fleet.troika("tls acme --off").await?;
    fleet.kill(&[2]).await?;
    eventually(async || {
        ensure!(browser.connect(&fleet.url(0)?, None).await.is_err(), "it has not expired");
        Ok(())
    })
    .await?;
    assert!(fleet.troika("status").await?.contains("the certificate is valid only until"));
    fleet.troika("tls import --cert server-with-key.pem").await?;
    assert_eq!(served_chain(&fleet, 1).await?, server.chain);
    fleet.expect_page(&[0, 1], "/page", "kept").await
}

#[tokio::test]
async fn the_acme_account_persists_across_failures_and_settings_and_has_a_caa_record() -> TestResult
{
    let fleet = Fleet::formed().await?;
    let mut pebble = Pebble::start(&fleet.path(""), fleet.port(9, 0), 3600).await?;
    let flags = format!("--directory {} --server-ca server.pem --roots root.pem", pebble.directory);
    let order = async |rest: &str| fleet.troika(&format!("tls acme {flags} {rest}")).await;
    let account = async || {
        let status = fleet.json("status").await?;
        anyhow::Ok(status["cluster"]["acme_account"]["url"].as_str().map(str::to_owned))
    };
    assert_fails(order("127.0.0.1").await, "could not fetch the challenge");
    let first = account().await?.expect("a failed order has an account too");

    let mut router = PortForwarder::default();
    router.forward(pebble.challenges, vec![fleet.port(1, PLAIN)]).await?;
    order("127.0.0.1").await?;
    fleet.troika("tls acme --off").await?;
    assert!(fleet.json("tls show").await?["acme"].is_null());
    let printed = order("127.0.0.1 localhost --email ops@example.test").await?;
    let record = format!("localhost. IN CAA 0 issue \"AUTHORITY-DOMAIN; accounturi={first}\"");
    assert!(printed.contains(&record) && !printed.contains("127.0.0.1. IN"), "{printed}");
    fleet.troika("tls import --cert server-with-key.pem").await?;
    fleet.troika("cluster rotate").await?;
    order("127.0.0.1 localhost").await?;
    assert!(fleet.troika("tls show").await?.contains(&record));
    assert_eq!(fleet.troika("audit").await?.matches("registered the account").count(), 1);

    order("127.0.0.1 localhost --new-account").await?;
    assert_ne!(account().await?.unwrap(), first);

    // An authority that has forgotten the account gets the same key again.
    pebble.process.kill().await?;
    let _rebuilt = Pebble::start(&fleet.path(""), fleet.port(9, 0), 3600).await?;
    order("127.0.0.1 localhost").await.map(drop)
}

#[tokio::test]
async fn the_hosts_trust_store_is_not_used_for_the_acme_server() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let dir = cluster.sandbox.dir.path().to_owned();
    let pebble = Pebble::start(&dir, cluster.sandbox.base_port + 90, 3600).await?;
    cluster.kill(cluster.nodes()).await?;
    cluster.restart_with_env(cluster.nodes(), &[("SSL_CERT_FILE", &dir.join("server.pem"))])?;
    for node in cluster.nodes() {
        cluster.await_voting(node).await?;
    }
    assert_fails(
        cluster.troika(&["tls", "acme", "127.0.0.1", "--directory", &pebble.directory]).await,
        "its certificate is not trusted",
    );
    assert!(!cluster.troika(&["tls", "show"]).await?.contains("account is"));
    Ok(())
}
