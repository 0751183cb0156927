//! End-to-end tests with real processes, sockets and TLS. This file has the shared helpers, and
//! each module tests one topic. `site.rs` is a good one to read first.

#![cfg(test)]

mod access;
mod app_responses;
mod apps;
mod attestation;
mod cache;
mod compartments;
mod dav;
mod deploy;
mod disks;
mod doctor;
mod etcd;
mod faults;
mod garbage;
mod history;
mod hostile;
mod life;
mod lifecycle;
mod limits;
mod links;
mod load;
mod memory;
mod names;
mod outages;
mod private;
mod quota;
mod quotes;
mod raw;
mod relays;
mod released;
mod restarts;
mod scopes;
mod site;
mod splitbft;
mod transactions;
mod user_input;
mod web;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use troika_cluster_tests::{Cluster, binary_path};

type TestResult = anyhow::Result<()>;

fn random_bytes(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    rand_chacha::ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}

/// Sends bytes inside TLS, and returns all that comes back until the node closes the connection.
async fn send_raw(cluster: &Cluster, node: usize, request: &[u8]) -> anyhow::Result<String> {
    let mut stream = cluster.client.handshake(&cluster.file.nodes[node].url).await?;
    let mut answer = Vec::new();
    stream.write_all(request).await.ok();
    stream.read_to_end(&mut answer).await.ok();
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

/// Returns the response body followed by the status code.
async fn curl(
    cluster: &Cluster,
    node: usize,
    path: &str,
    arguments: &[&str],
) -> anyhow::Result<String> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "%{http_code}", "--cacert"])
        .arg(&cluster.file.ca);
    curl.current_dir(cluster.sandbox.dir.path()).args(arguments);
    let output = curl.arg(format!("{}{path}", cluster.file.nodes[node].url)).output().await?;
    Ok(String::from_utf8(output.stdout)?)
}

fn request_head(cluster: &Cluster, start: &str, headers: &str) -> String {
    let token = &cluster.file.token;
    format!(
        "{start} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nAuthorization: Bearer {token}\r\n{headers}\r\n"
    )
}

/// Compiles a C file of this crate into a library to preload.
async fn preload(source: &str, dir: &Path) -> anyhow::Result<PathBuf> {
    let (mut compile, library) = (Command::new("cc"), dir.join(source).with_extension("so"));
    compile.args(["-Wall", "-Werror", "-shared", "-fPIC", source, "-o"]).arg(&library);
    anyhow::ensure!(compile.status().await?.success());
    Ok(library)
}

/// Runs a workspace binary. Returns its stdout, or fails with its stdout and stderr.
async fn run(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let output =
        Command::new(binary_path(program)?).args(arguments).kill_on_drop(true).output().await?;
    let printed = String::from_utf8(output.stdout)?;
    anyhow::ensure!(
        output.status.success(),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed)
}

/// Writes files into the cluster's sandbox.
fn write_files(cluster: &Cluster, files: &[(&str, &[u8])]) -> TestResult {
    for (name, bytes) in files {
        let path = cluster.sandbox.dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap())?;
        std::fs::write(path, bytes)?;
    }
    Ok(())
}

fn header<'a>(response: &'a hyper::Response<Bytes>, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: anyhow::Result<T>, reason: &str) {
    let error_text = format!("{:#}", outcome.unwrap_err());
    assert!(error_text.contains(reason), "{error_text}");
}
