//! ACME, against Pebble.

use std::process::Stdio;

use anyhow::ensure;
use hyper::Method;
use serde_json::json;
use tokio::process::Command;
use troika_agent::client::Client;
use troika_cluster_tests::eventually;
use troika_cluster_tests::fleet::{Fleet, PLAIN};
use troika_platform::certificates::{Purpose, generate_tls_key, self_signed};

use super::{ALL, Router, shown};
use crate::{Outcome, assert_fails};

#[tokio::test]
async fn a_certificate_comes_through_any_node_is_renewed_and_can_be_replaced_once_expired()
-> Outcome {
    let mut fleet = Fleet::formed().await?;
    let [directory, management, challenges] = [0, 1, 2].map(|offset| fleet.port(9, offset));
    let server = self_signed(Purpose::LoopbackServer, "pebble", generate_tls_key()?)?;
    std::fs::write(fleet.path("server.pem"), server.chain[0].to_pem()?)?;
    std::fs::write(fleet.path("server-with-key.pem"), server.to_pem()?)?;
    let config = json!({ "pebble": {
        "listenAddress": format!("127.0.0.1:{directory}"),
        "managementListenAddress": format!("127.0.0.1:{management}"),
        "certificate": "server-with-key.pem",
        "privateKey": "server-with-key.pem",
        "httpPort": challenges,
        "certificateValidityPeriod": 12,
    } });
    std::fs::write(fleet.path("pebble.json"), config.to_string())?;
    let mut pebble = Command::new("pebble");
    pebble
        .current_dir(fleet.path(""))
        .args(["-config", "pebble.json"])
        .env_clear()
        .stdout(Stdio::null())
        .kill_on_drop(true);
    let _pebble = pebble
        .envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ])
        .spawn()?;
    let root = eventually(async || {
        Client::unauthenticated()?
            .connect(&format!("https://127.0.0.1:{management}"), None)
            .await?
            .get_short("/roots/0")
            .await
    });
    std::fs::write(fleet.path("root.pem"), root.await?.body())?;

    let acme = format!(
        "tls acme 127.0.0.1 --directory https://127.0.0.1:{directory}/dir --server-ca server.pem"
    );
    assert_fails(
        fleet.troika(&format!("{acme} --roots root.pem")).await,
        "could not fetch the challenge",
    );
    assert!(fleet.troika("status").await?.contains("ACME failed"));
    // Pebble fetches each challenge three times, and so from each node.
    let mut router = Router::default();
    router
        .forward(challenges, ALL.iter().map(|machine| fleet.port(*machine, PLAIN)).collect())
        .await?;
    assert_fails(fleet.troika(&acme).await, "does not lead to a trusted root");
    assert_eq!(fleet.json(&format!("{acme} --roots root.pem")).await?["origin"], "acme");

    let (browser, first) = (Client::trusting(&fleet.path("root.pem"))?, shown(&fleet, 0).await?);
    let mut held = eventually(async || browser.connect(&fleet.url(0)?, None).await).await?;
    for &machine in &*ALL {
        eventually(async || {
            ensure!(shown(&fleet, machine).await?[0] != first[0], "it is not renewed");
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
    assert_eq!(shown(&fleet, 1).await?, server.chain);
    fleet.expect(&[0, 1], "/page", "kept").await
}
