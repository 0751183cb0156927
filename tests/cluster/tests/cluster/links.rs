//! Links that break, through a relay in front of the last node's peer port.

use std::sync::Arc;

use anyhow::ensure;
use hyper::Method;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use troika_cluster_tests::{Sandbox, built, eventually};
use troika_provisioning::dev::{LocalCluster, Plan};

use crate::Outcome;

/// Dropping it breaks every connection through it.
fn relay(listener: &Arc<TcpListener>, to: &str) -> JoinSet<std::io::Result<()>> {
    let (listener, to, mut relay) = (listener.clone(), to.to_owned(), JoinSet::new());
    relay.spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            let (mut near, mut far) = (listener.accept().await?.0, TcpStream::connect(&to).await?);
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            connections.spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });
    relay
}

#[tokio::test]
async fn a_node_that_was_cut_off_reconnects_catches_up_and_makes_the_quorum() -> Outcome {
    let sandbox = Sandbox::new()?;
    let mut cluster = LocalCluster::spawn(Plan::prepare(&sandbox.options())?, &built("troika")?)?;
    let listener = Arc::new(TcpListener::bind(("127.0.0.1", sandbox.base_port + 99)).await?);
    let last = cluster.file.nodes.last_mut().unwrap();
    let real_address = std::mem::replace(&mut last.peer, listener.local_addr()?.to_string());
    let last = last.clone();
    let first_relay = relay(&listener, &real_address);
    cluster.form().await?;
    cluster.await_ready().await?;

    drop(first_relay);
    let token = Some(cluster.file.token.as_str());
    let mut writer = cluster.client.connect(&cluster.file.nodes[0].url, token).await?;
    // More batches than any peer keeps.
    for page in 0..700 {
        let path = format!("/{page}");
        assert_eq!(writer.send(Method::PUT, &path, path.clone()).await?.status(), 201);
    }

    let _relay = relay(&listener, &real_address);
    eventually(async || {
        let log = std::fs::read_to_string(last.dir.join("node.log"))?;
        ensure!(log.contains("caught up by state transfer"), "{log}");
        Ok(())
    })
    .await?;
    for node in cluster.file.nodes.iter().take(cluster.file.nodes.len() / 2) {
        killpg(Pid::from_raw(node.pid.cast_signed()), Signal::SIGKILL)?;
    }
    let mut reader = cluster.client.connect(&last.url, None).await?;
    for path in ["/0", "/350", "/699"] {
        assert_eq!(reader.send(Method::GET, path, "").await?.body(), path);
    }
    cluster.stop().await;
    Ok(())
}
