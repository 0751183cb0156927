//! Sends malformed input to each of a node's ports.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use hyper::Method;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use troika_api::{SEALED_COMMAND_BYTES_MAX, routes};
use troika_cluster_tests::Cluster;
use troika_control::sealed_command;
use troika_platform::ExchangeKey;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};

use crate::{TestResult, random_bytes, send_raw};

const PREAMBLE: &[u8] = b"TROIKA\x00\x02\x02";

/// Returns once the other side has closed the connection.
fn send_and_close(address: &str, bytes: &[u8]) -> TestResult {
    let mut stream = TcpStream::connect(address.trim_start_matches("https://"))?;
    stream.write_all(bytes).ok();
    stream.shutdown(Shutdown::Write).ok();
    stream.read_to_end(&mut Vec::new()).ok();
    Ok(())
}

async fn assert_healthy(cluster: &Cluster) -> TestResult {
    for node in cluster.nodes() {
        assert_eq!(cluster.put(node, &format!("/after-{node}"), "fine").await?, 201);
        assert_eq!(cluster.status(node).await?.view, 0);
        assert!(!cluster.log(node)?.contains("panicked"));
    }
    Ok(())
}

#[tokio::test]
async fn garbage_on_the_client_port_is_dropped_and_logged() -> TestResult {
    let cluster = Cluster::start().await?;
    let url = &cluster.file.nodes[0].url;
    send_and_close(url, b"GET / HTTP/1.1\r\n\r\n")?;
    cluster.await_log(0, "bad TLS handshake: http request").await?;

    let oversized = format!("GET / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(200_000));
    let ambiguous = "PUT /a HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab";
    for (request, status) in [("\0\0\0\r\n\r\n", 400), (ambiguous, 400), (&oversized, 431)] {
        let answer = send_raw(&cluster, 0, request.as_bytes()).await?;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer:?}");
    }
    cluster.await_log(0, "bad HTTP").await?;

    for seed in 0..200 {
        send_and_close(url, &random_bytes(seed, 1 + 97 * seed as usize))?;
    }
    assert!(cluster.log(0)?.lines().count() < 150, "a flood must not flood the log");
    assert_healthy(&cluster).await
}

#[tokio::test]
async fn garbage_and_strangers_on_the_peer_port_are_dropped_and_logged() -> TestResult {
    let cluster = Cluster::start().await?;
    let peer = &cluster.file.nodes[1].peer;
    let cases: [(&[u8], &str); 4] = [
        (b"GET / HTTP/1.1\r\n\r\n", "does not speak Troika's peer protocol"),
        (b"TROIKA\x00\x09\x00", "wire format 9"),
        (b"TROIKA\x00\x02\xff", "unknown channel"),
        (&[PREAMBLE, &random_bytes(0, 500)].concat(), "bad TLS handshake"),
    ];
    for (bytes, error_text) in cases {
        send_and_close(peer, bytes)?;
        cluster.await_log(1, error_text).await?;
    }

    let stranger = self_signed(CertificatePurpose::PeerLink, "link", generate_tls_key()?)?;
    let mut tls = SslConnector::builder(SslMethod::tls_client())?;
    tls.set_verify(SslVerifyMode::NONE);
    tls.set_certificate(&stranger.chain[0])?;
    tls.set_private_key(&stranger.key)?;
    let mut socket = TcpStream::connect(peer)?;
    socket.write_all(PREAMBLE)?;
    let mut received = Vec::new();
    tls.build().connect("link", socket)?.read_to_end(&mut received).ok();
    assert_eq!(received, b"");
    cluster.await_log(1, "not signed by a member").await?;

    for seed in 0..200 {
        send_and_close(
            peer,
            &[&PREAMBLE[..seed as usize % 10], &random_bytes(seed, 97 * seed as usize)].concat(),
        )?;
    }
    assert_healthy(&cluster).await
}

#[tokio::test]
async fn the_agent_rejects_malformed_and_misaddressed_sealed_commands() -> TestResult {
    let cluster = Cluster::start().await?;
    let (sealed_request, _) = sealed_command::seal(&ExchangeKey::generate()?.public()?, b"{}")?;
    let cases = [
        (random_bytes(0, 99), 400, "malformed"),
        (random_bytes(0, SEALED_COMMAND_BYTES_MAX + 1), 400, "8192 KiB"),
        (
            serde_json::to_vec(&sealed_request)?.into(),
            410,
            "encrypted for another node, or before this node restarted",
        ),
    ];
    for (body, status, reason) in cases {
        let mut console = cluster.client.connect(&cluster.file.nodes[0].console, None).await?;
        let response = console.send(Method::POST, routes::COMMANDS, body).await?;
        assert_eq!(response.status(), status);
        assert!(String::from_utf8_lossy(response.body()).contains(reason));
    }
    assert_healthy(&cluster).await
}
