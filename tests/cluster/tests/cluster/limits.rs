//! Tests limits on slow and numerous clients, the PROXY protocol and the HTTP redirect port.

use std::net::SocketAddr;
use std::pin::Pin;

use anyhow::ensure;
use hyper::{Method, Request};
use openssl::ssl::{SslConnector, SslMethod};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use troika_agent::client::full_body;
use troika_cluster_tests::{Cluster, eventually, peak_memory_mib};

use crate::{TestResult, random_bytes, request_head, send_raw};

const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";

#[tokio::test]
async fn a_stalled_client_gets_408_and_is_disconnected() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let film = random_bytes(1, 20_000_000);
    cluster.put(0, "/film", film.clone()).await?;
    cluster.reconfigure(1, |config| config.clients.idle_seconds = 2.try_into().unwrap()).await?;
    cluster.await_voting(1).await?;

    let mut not_reading = cluster.client.handshake(&cluster.file.nodes[1].url).await?;
    not_reading.write_all(request_head(&cluster, "GET /film", "").as_bytes()).await?;
    let half_a_body = request_head(&cluster, "PUT /page", "Content-Length: 9\r\n") + "half";
    let (silent, in_head, in_body) = tokio::try_join!(
        send_raw(&cluster, 1, b""),
        send_raw(&cluster, 1, b"GET / HTTP/1.1\r\nHo"),
        send_raw(&cluster, 1, half_a_body.as_bytes()),
    )?;
    assert_eq!(silent, "");
    for answer in [in_head, in_body] {
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("2s"), "{answer}");
    }
    eventually(async || {
        ensure!(
            not_reading.get_mut().write_all(b"x").await.is_err(),
            "the reader still has its connection"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn slow_readers_and_an_anonymous_flood_starve_nobody_and_store_nothing() -> TestResult {
    let cluster = Cluster::start().await?;
    // An enclave allocates all of its memory at startup, and exits if it needs more.
    let is_enclave = cluster.options.enclave.bundle.is_some();
    let reserved = if is_enclave { peak_memory_mib(cluster.file.nodes[1].pid)? } else { 0 };
    cluster.put(0, "/film", random_bytes(1, 20_000_000)).await?;
    let stored = cluster.troika(&["site", "show"]).await?;
    let (mut stalled, mut flood) = (Vec::new(), tokio::task::JoinSet::new());
    for _ in 0..60 {
        stalled.push(
            cluster
                .connect(1)
                .await?
                .send_streaming(Request::get("/film").body(full_body(""))?)
                .await?,
        );
    }
    for flooder in 0..60 {
        let mut connection =
            cluster.client.connect(&cluster.file.nodes[1].url, Some("guess")).await?;
        flood.spawn(async move {
            for turn in 0..200 {
                let (method, status) =
                    if turn % 2 == 0 { (Method::GET, 404) } else { (Method::PUT, 401) };
                let path = format!("/{flooder}/{turn}/{}", "x".repeat(4000));
                ensure!(connection.send(method, &path, "").await?.status() == status);
            }
            Ok(())
        });
    }
    while let finished = flood.try_join_next()
        && (finished.is_some() || !flood.is_empty())
    {
        finished.transpose()?.transpose()?;
        assert_eq!(cluster.put(1, "/page", "").await?, 201);
        assert_eq!(
            cluster.connect(1).await?.send(Method::DELETE, "/page", "").await?.status(),
            204
        );
    }
    assert_eq!(cluster.troika(&["site", "show"]).await?, stored);
    let peak = peak_memory_mib(cluster.file.nodes[1].pid)? - reserved;
    assert!(peak < 400, "{peak} MiB, where 60 whole downloads have 1,144");

    // The flood passed 24 MB through the log.
    eventually(async || {
        let files = std::fs::read_dir(cluster.file.nodes[1].dir.join("data"))?.flatten();
        let bytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        ensure!(bytes < 32_000_000, "the node's data takes {bytes} bytes");
        cluster.put(1, "/on", "").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_full_site_names_its_limit_before_the_body_is_sent() -> TestResult {
    let cluster = Cluster::start().await?;
    cluster.set_settings(&["--storage-bytes", "1MB"]).await?;
    let announced =
        request_head(&cluster, "PUT /big", "Content-Length: 2000000\r\nExpect: 100-continue\r\n");
    let answer = send_raw(&cluster, 1, announced.as_bytes()).await?;
    assert!(answer.starts_with("HTTP/1.1 507") && answer.contains("1000000 bytes"), "{answer}");
    assert_eq!(cluster.put(1, "/fits", random_bytes(1, 900_000)).await?, 201);
    assert_eq!(cluster.put(2, "/does-not", random_bytes(1, 200_000)).await?, 507);
    Ok(())
}

/// Connects like a load balancer, sending `header` before the TLS handshake.
async fn connect_with_proxy_header(
    cluster: &Cluster,
    header: &[u8],
) -> anyhow::Result<SslStream<TcpStream>> {
    let mut socket = TcpStream::connect(&cluster.file.nodes[1].url[8..]).await?;
    socket.write_all(header).await?;
    let mut tls = SslConnector::builder(SslMethod::tls_client())?;
    tls.set_ca_file(&cluster.file.ca)?;
    let mut stream = SslStream::new(tls.build().configure()?.into_ssl("localhost")?, socket)?;
    Pin::new(&mut stream).connect().await?;
    Ok(stream)
}

async fn exchange(
    mut stream: impl AsyncReadExt + AsyncWriteExt + Unpin,
    request: &[u8],
) -> anyhow::Result<String> {
    let mut answer = Vec::new();
    stream.write_all(request).await?;
    stream.read_to_end(&mut answer).await.ok();
    Ok(String::from_utf8(answer)?)
}

#[tokio::test]
async fn behind_a_balancer_each_client_has_its_address_and_its_share() -> TestResult {
    let mut cluster = Cluster::start().await?;
    cluster.set_settings(&["--access-log", "on"]).await?;
    let plain = SocketAddr::from(([127, 0, 0, 1], cluster.sandbox.base_port + 99));
    cluster
        .reconfigure(1, |config| {
            (config.http, config.public_https_port) = (Some(plain), Some(443));
            (config.clients.proxy_protocol, config.clients.connections_max) =
                (true, 8.try_into().unwrap());
        })
        .await?;
    let version_1 = b"PROXY TCP6 2001:db8::7 2001:db8::1 1000 443\r\n";
    let version_2 =
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\x03\xe8\x01\xbb";
    eventually(async || {
        let ready = exchange(
            connect_with_proxy_header(&cluster, b"PROXY UNKNOWN\r\n").await?,
            request_head(&cluster, "GET /_troika/ready", "").as_bytes(),
        )
        .await?;
        ensure!(ready.starts_with("HTTP/1.1 200"), "{ready}");
        Ok(())
    })
    .await?;
    assert!(cluster.get(1, "/").await.is_err());
    cluster.await_log(1, "bad PROXY header: it is missing").await?;

    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(connect_with_proxy_header(&cluster, version_1).await?);
    }
    let refused = exchange(connect_with_proxy_header(&cluster, version_1).await?, GET).await?;
    assert!(refused.starts_with("HTTP/1.1 503") && refused.contains("8 connections"), "{refused}");
    assert!(
        exchange(connect_with_proxy_header(&cluster, version_2).await?, GET)
            .await?
            .starts_with("HTTP/1.1 200")
    );
    let log =
        exchange(held.remove(0), request_head(&cluster, "GET /_troika/access-log", "").as_bytes())
            .await?;
    assert!(log.contains(r#""client":"192.0.2.7""#), "{log}");

    for (method, status) in [("GET", 301), ("PUT", 308)] {
        let request = format!(
            "{method} //a%20b?c=d HTTP/1.1\r\nHost: a.test:80\r\nConnection: close\r\n\r\n"
        );
        let answer =
            exchange(TcpStream::connect(plain).await?, &[version_2, request.as_bytes()].concat())
                .await?;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}"))
                && answer.contains("location: https://a.test//a%20b?c=d\r"),
            "{answer}"
        );
    }
    Ok(())
}
