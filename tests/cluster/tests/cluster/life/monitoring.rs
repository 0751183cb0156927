//! Metrics, events, and the API's description.

use anyhow::ensure;
use hyper::{Method, Request};
use serde_json::Value;
use troika_agent::client::{HostHttpsClient, full_body};
use troika_cluster_tests::eventually;
use troika_cluster_tests::fleet::{CONSOLE, Fleet};
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};

use super::ALL;
use crate::TestResult;

const ALERTS: &str = include_str!("../../../../../appliance/alerts.yml");

async fn console(
    fleet: &Fleet,
    machine: usize,
    method: Method,
    path: &str,
) -> anyhow::Result<(u16, String)> {
    let url = format!("https://127.0.0.1:{}", fleet.port(machine, CONSOLE));
    let response = HostHttpsClient::unauthenticated()?
        .connect(&url, None)
        .await?
        .send(method, path, "")
        .await?;
    Ok((response.status().as_u16(), String::from_utf8(response.into_body().into())?))
}

fn sample(metrics: &str, name: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
}

#[tokio::test]
async fn metrics_and_events_report_a_view_change_even_without_a_quorum() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    std::fs::write(
        fleet.path("own.pem"),
        self_signed(CertificatePurpose::LoopbackServer, "own", generate_tls_key()?)?.to_pem()?,
    )?;
    fleet.troika("tls import --cert own.pem").await?;
    fleet.troika("backup schedule --every 1day").await?;
    let leader = fleet.json("status").await?["nodes"][0]["leader"].as_u64().unwrap() as usize;
    let [witness, other] = [1, 2].map(|step| (leader + step) % ALL.len());
    let before = eventually(async || {
        let (_, metrics) = console(&fleet, witness, Method::GET, "/metrics").await?;
        ensure!(metrics.contains("troika_quota_bytes"), "the disks have not been reported");
        Ok(metrics)
    })
    .await?;
    let named = ALERTS
        .split(|one: char| !one.is_ascii_lowercase() && one != '_')
        .filter(|word| word.starts_with("troika_"));
    assert!(
        named.inspect(|name| assert!(before.contains(&format!("\n{name}")), "{name}")).count() > 10
    );

    fleet.kill(&[leader]).await?;
    fleet.put(witness, "/later", "after the view change").await?;
    fleet.kill(&[other]).await?;
    let (_, after) = console(&fleet, witness, Method::GET, "/metrics").await?;
    for name in
        ["troika_view_changes_total", "troika_executed", "troika_responses_total{class=\"2xx\"}"]
    {
        assert!(sample(&after, name) > sample(&before, name), "{name}");
    }
    assert!(sample(&after, "troika_response_seconds_bucket{le=\"+Inf\"}") >= 1.0);
    assert_eq!(fleet.json("status").await?["serving"], false);

    fleet.kill(&[witness]).await?;
    fleet.start(&[witness, other]).await?;
    let events = fleet.json("events").await?;
    let changes: Vec<_> =
        events.as_array().unwrap().iter().filter(|one| one["kind"] == "view-change").collect();
    assert!(
        changes.iter().any(|one| one["cause"].is_string()
            && one["pause_ms"].is_u64()
            && one["leader"] != leader),
        "{events}"
    );
    assert!(fleet.troika("events").await?.contains("entered epoch 1"));
    fleet.start(&[leader]).await?;
    fleet.expect_page(&ALL, "/later", "after the view change").await
}

/// The responses that a node has counted: 2xx, 4xx and 5xx.
async fn responses(fleet: &Fleet, machine: usize) -> anyhow::Result<[f64; 3]> {
    let (_, metrics) = console(fleet, machine, Method::GET, "/metrics").await?;
    Ok([2, 4, 5]
        .map(|class| sample(&metrics, &format!("troika_responses_total{{class=\"{class}xx\"}}"))))
}

#[tokio::test]
async fn a_failed_call_of_etcds_api_counts_as_failed_wherever_it_fails() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let (token, url) = (fleet.file()?.token, fleet.url(0)?);
    let call = async |fleet: &Fleet, token: &str, path: &str, body: &'static [u8]| {
        let kind = if path.starts_with("/v3/") { "application/json" } else { "application/grpc" };
        let request = Request::post(path).header("content-type", kind).body(full_body(body))?;
        let mut connection = HostHttpsClient::unauthenticated()?.connect(&url, Some(token)).await?;
        let before = responses(fleet, 0).await?;
        assert_eq!(connection.exchange(request).await?.status(), 200);
        eventually(async || {
            let after = responses(fleet, 0).await?;
            ensure!(after != before, "it was not counted");
            Ok([0, 1, 2].map(|class| (after[class] - before[class]) as u64))
        })
        .await
    };
    // A message that has the key "a", one that has the lease 1, and one that is no protobuf.
    let (key, lease, malformed) =
        (b"\0\0\0\0\x03\x0a\x01a", b"\0\0\0\0\x02\x08\x01", b"\0\0\0\0\x01\xff");
    let (put, renew) = ("/etcdserverpb.KV/Put", "/etcdserverpb.Lease/LeaseKeepAlive");
    assert_eq!(call(&fleet, &token, put, key).await?, [1, 0, 0]);
    assert_eq!(call(&fleet, &token, renew, lease).await?, [1, 0, 0]);
    assert_eq!(call(&fleet, "wrong", put, key).await?, [0, 1, 0]);
    assert_eq!(call(&fleet, &token, renew, malformed).await?, [0, 1, 0]);

    let (_, metrics) = console(&fleet, 0, Method::GET, "/metrics").await?;
    assert_eq!(sample(&metrics, "troika_quorum"), if ALL.len() == 4 { 3.0 } else { 2.0 });
    fleet.kill(&ALL[1..]).await?;
    assert_eq!(call(&fleet, &token, put, key).await?, [0, 0, 1]);
    assert_eq!(call(&fleet, &token, renew, lease).await?, [0, 0, 1]);
    assert_eq!(call(&fleet, &token, "/v3/lease/keepalive", br#"{"ID": 1}"#).await?, [0, 0, 1]);
    Ok(())
}

#[tokio::test]
async fn the_openapi_document_names_only_routes_and_schemas_that_exist() -> TestResult {
    let fleet = Fleet::blank(1).await?;
    let (_, text) = console(&fleet, 0, Method::GET, "/api/openapi.json").await?;
    let description: Value = serde_json::from_str(&text)?;
    let mut references =
        text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap());
    assert!(references.all(|pointer| description.pointer(pointer).is_some()));
    assert!(description.pointer("/components/schemas/AdminAction").is_some());
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 14);
    for (path, item) in paths {
        let method = if item["get"].is_object() { Method::GET } else { Method::POST };
        let (_, body) = console(&fleet, 0, method, &path.replace(['{', '}'], "")).await?;
        assert!(!body.contains("no such route"), "{path}");
    }
    assert_eq!(sample(&console(&fleet, 0, Method::GET, "/metrics").await?.1, "troika_member"), 0.0);
    Ok(())
}
