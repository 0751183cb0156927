//! Passes a client's decrypted bytes through the web server and the gateway to the real services.

mod cluster;
pub mod grpc;
pub mod http1;
pub mod http2;
pub mod json;
pub mod webdav;

use std::net::Ipv4Addr;
use std::pin::pin;

use futures_util::FutureExt;
use hyper::Version;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, spawn_local, yield_now};

use self::cluster::MockCluster;
use crate::keystores::OWNER_TOKEN;

const BUFFER_BYTES: usize = 1024 * 1024;
/// After this many scheduler rounds without progress, the server is only waiting for a timer.
const IDLE_ROUNDS: usize = 4;
const ROUNDS_MAX: usize = 2000;
/// A page, a folder and a key for requests to find.
const SETUP: [(&str, &str); 3] = [
    ("PUT /a.txt", "a page of some length"),
    ("PUT /folder/b.html", "<p>"),
    ("POST /v3/kv/put", r#"{"key":"YQ==","value":"Yg=="}"#),
];

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().expect("it starts");
    static CLUSTER: MockCluster = {
        let cluster = MockCluster::new();
        let setup = SETUP.map(|(line, body)| request(line.as_bytes(), b"", body.as_bytes()));
        assert!(has_succeeded(&exchange(&cluster, Version::HTTP_11, &setup.concat())));
        cluster
    };
}

/// Returns the server's response bytes. Each call starts from the same stored data.
fn send(version: Version, bytes: &[u8]) -> Vec<u8> {
    exchange(&CLUSTER.with(MockCluster::copy), version, bytes)
}

fn exchange(cluster: &MockCluster, version: Version, bytes: &[u8]) -> Vec<u8> {
    let talk = async {
        let (node, (mut near, far)) = (cluster.node(), duplex(BUFFER_BYTES));
        let gateway = node.admin_handle.gateway();
        let client = Ipv4Addr::LOCALHOST.into();
        spawn_local(troika_https::serve_stream(far, version, client, gateway));
        near.write_all(bytes).await.ok();
        let (mut answer, mut idle) = (Vec::new(), 0);
        for _ in 0..ROUNDS_MAX {
            yield_now().await;
            let has_read = matches!(pin!(near.read_buf(&mut answer)).now_or_never(), Some(Ok(1..)));
            idle = if cluster.handle_requests(&node) || has_read { 0 } else { idle + 1 };
            if idle == IDLE_ROUNDS {
                break;
            }
        }
        (node, answer)
    };
    let tasks = LocalSet::new();
    let (node, answer) = RUNTIME.with(|runtime| tasks.block_on(runtime, talk));
    drop(tasks);
    let load = node.admin_handle.client_load();
    assert_eq!((load.connections, load.memory_bytes), (0, 0), "memory is still counted");
    answer
}

/// Builds an HTTP/1.1 request with the owner's token. Each line of `headers` must end in CRLF.
fn request(line: &[u8], headers: &[u8], body: &[u8]) -> Vec<u8> {
    let usual = format!(
        " HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {OWNER_TOKEN}\r\nContent-Length: {}\r\n",
        body.len()
    );
    [line, usual.as_bytes(), headers, b"\r\n", body].concat()
}

/// Returns whether there is at least one HTTP/1.1 response, and none is an error.
fn has_succeeded(answers: &[u8]) -> bool {
    // WebDAV's XML has status lines too, and none of them ends in CRLF.
    let statuses = memchr::memmem::find_iter(answers, b"HTTP/1.1 ").map(|at| &answers[at + 9..]);
    let is_real = |rest: &&[u8]| rest.iter().find(|byte| b"<\r".contains(byte)) == Some(&b'\r');
    answers.starts_with(b"HTTP/1.") && statuses.filter(is_real).all(|rest| rest < &b"4"[..])
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}
