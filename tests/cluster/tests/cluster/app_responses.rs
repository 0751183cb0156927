//! Tests how Troxy handles an app's requests and responses. No response is rejected after a commit.

use anyhow::ensure;
use troika_cluster_tests::{Cluster, Sandbox, eventually};

use crate::apps::{deploy, status_and_body};
use crate::memory::{exhaust_memory_budget, start_with_min_memory};
use crate::{TestResult, curl, header, send_raw};

/// Every route but `count` and `read` writes before it responds.
const APP: &str = r#"export default { async fetch(request, { kv }) {
  const [, , route, name] = new URL(request.url).pathname.split("/");
  const count = Number(await kv.get("count"));
  if (route === "count") return new Response(count);
  if (route === "read") return new Response(name ? request.headers.get(name) : "x".repeat(1.5e6));
  await kv.put("count", String(count + 1));
  const many = Array.from({ length: 255 }, (_, n) => ["set-cookie", `${n}=${"x".repeat(238)}`]);
  return {
    short: () => new Response("done"),
    long: () => new Response("x".repeat(1.5e6)),
    named: () => new Response("done", { headers: { "content-disposition": "attachment; filename=Bestätigung✓" } }),
    many: () => new Response("done", { headers: many }),
    wide: () => new Response("done", { headers: { a: "é".repeat(name) } }),
    gzip: () => new Response("plain", { headers: { "content-encoding": "gzip" } }),
  }[route]();
} };"#;

async fn start(sandbox: Sandbox) -> anyhow::Result<Cluster> {
    let cluster = Cluster::start_in(sandbox).await?;
    deploy(&cluster, APP).await?;
    Ok(cluster)
}

async fn count(cluster: &Cluster) -> anyhow::Result<String> {
    status_and_body(cluster, 0, "GET /app/count", &[], "").await
}

#[tokio::test]
async fn a_response_arrives_or_its_write_does_not_happen() -> TestResult {
    let cluster = start(Sandbox::new()?).await?;
    for version in ["--http1.1", "--http2"] {
        let named = curl(&cluster, 1, "/app/named", &[version, "-i", "-d", ""]).await?;
        assert!(named.contains("filename=Bestätigung✓\r") && named.ends_with("done200"), "{named}");
        let many = curl(&cluster, 1, "/app/many", &[version, "-i", "-d", ""]).await?;
        assert_eq!((many.matches("set-cookie").count(), many.ends_with("done200")), (255, true));
        assert_eq!(curl(&cluster, 1, "/app/wide/8000", &[version, "-d", ""]).await?, "done200");
        let wide = curl(&cluster, 1, "/app/wide/30000", &[version, "-d", ""]).await?;
        assert!(wide.contains("64 KiB") && wide.ends_with("500"), "{wide}");
    }
    assert_eq!(count(&cluster).await?, "200 6");

    let gzip = status_and_body(&cluster, 1, "POST /app/gzip", &[], "").await?;
    assert!(gzip.starts_with("500") && gzip.contains("Content-Encoding"), "{gzip}");
    let connect = b"CONNECT /app/short HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let tunnel = send_raw(&cluster, 1, connect).await?;
    assert!(tunnel.starts_with("HTTP/1.1 501"), "{tunnel}");
    assert_eq!(count(&cluster).await?, "200 6");
    Ok(())
}

#[tokio::test]
async fn a_write_is_not_applied_if_its_response_exceeds_the_memory_budget() -> TestResult {
    let cluster = start_with_min_memory().await?;
    deploy(&cluster, APP).await?;
    let token = cluster.troika(&["token", "create", "keys", "--keys", ""]).await?;
    let stalled = exhaust_memory_budget(&cluster, &token).await?;
    for line in ["POST /app/long", "GET /app/long"] {
        let refused = status_and_body(&cluster, 1, line, &[], "").await?;
        assert!(refused.starts_with("503") && refused.contains("MiB of memory"), "{refused}");
    }
    assert_eq!(count(&cluster).await?, "200 0");
    assert_eq!(status_and_body(&cluster, 1, "POST /app/short", &[], "").await?, "200 done");

    drop(stalled);
    let key = [("idempotency-key", "one")];
    for node in [1, 2] {
        eventually(async || {
            let response = cluster.request(node, "POST /app/long", &key, "").await?;
            ensure!(response.body().len() == 1_500_000, "{}", response.status());
            Ok(())
        })
        .await?;
    }
    assert_eq!(count(&cluster).await?, "200 2");
    Ok(())
}

#[tokio::test]
async fn a_client_cannot_set_the_headers_that_apps_trust_a_proxy_for() -> TestResult {
    let cluster = start(Sandbox::new()?).await?;
    for (name, seen) in [
        ("cf-connecting-ip", "127.0.0.1"),
        ("x-real-ip", "127.0.0.1"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", ""),
        ("forwarded", ""),
        ("true-client-ip", ""),
        ("cf-ipcountry", ""),
        ("cf-access-authenticated-user-email", ""),
        ("x-own", "192.0.2.1"),
    ] {
        let line = format!("GET /app/read/{name}");
        let response = cluster.request(1, &line, &[(name, "192.0.2.1")], "").await?;
        assert_eq!(response.body(), seen, "{name}");
        assert_eq!(header(&response, "vary"), if seen == "127.0.0.1" { "*" } else { name });
    }
    Ok(())
}

#[tokio::test]
async fn a_non_ascii_request_header_reaches_the_app_decoded() -> TestResult {
    let cluster = start(Sandbox::new()?).await?;
    let start = b"GET /app/read/x HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX: ";
    for value in ["café".as_bytes(), b"caf\xe9"] {
        let answer = send_raw(&cluster, 1, &[start, value, b"\r\n\r\n"].concat()).await?;
        assert!(answer.ends_with("\r\n\r\ncafé"), "{answer}");
    }
    Ok(())
}
