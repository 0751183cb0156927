//! Tests responses that a host replays, forges or withholds.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use troika_agent::client::HostHttpsClient;
use troika_api::{
    AdminAction, Blob, ClusterStatus, ConfigHistory, MembershipState, NodeInfo, routes,
};
use troika_cluster_tests::fleet::{CONSOLE, Fleet, PEER};
use troika_https::Respond;
use troika_platform::SigningKey;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};
use troika_provisioning::agent::sign;
use troika_runtime::{Thread, listen};

use super::ALL;
use crate::{TestResult, assert_fails};

/// A command that accepted the false response would wait ten minutes for the node.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Proxies connections to `target`, and records the first response that contains `wanted`. Replays
/// that response while the target is down.
async fn record_and_replay(listener: TcpListener, target: u16, wanted: [u8; 32]) -> TestResult {
    let (recorded, mut connections) = (Arc::new(Mutex::new(None)), JoinSet::new());
    loop {
        let (mut near, recorded) = (listener.accept().await?.0, recorded.clone());
        connections.spawn(async move {
            near.set_nodelay(true)?;
            let Ok(mut far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await else {
                let answer: Option<Vec<u8>> = recorded.lock().unwrap().clone();
                near.write_all(&answer.unwrap_or_default()).await?;
                return near.read_to_end(&mut Vec::new()).await.map(drop);
            };
            far.set_nodelay(true)?;
            let ((mut from_near, mut to_near), (mut from_far, mut to_far)) =
                (near.split(), far.split());
            let (mut answer, mut sent) = (Vec::new(), 0);
            let back = async {
                while from_far.read_buf(&mut answer).await? > 0 {
                    to_near.write_all(&answer[sent..]).await?;
                    sent = answer.len();
                }
                Ok(())
            };
            let outcome = tokio::select! {
                ended = tokio::io::copy(&mut from_near, &mut to_far) => ended.map(drop),
                ended = back => ended,
            };
            if memchr::memmem::find(&answer, &wanted).is_some() {
                recorded.lock().unwrap().get_or_insert(answer);
            }
            outcome
        });
    }
}

#[tokio::test]
async fn no_secret_is_wrapped_for_evidence_that_was_recorded_earlier() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let (port, evidence) = (fleet.port(9, 0), fleet.agent(2).await?.info.evidence);
    let (listener, mut relay) = (TcpListener::bind(("127.0.0.1", port)).await?, JoinSet::new());
    relay.spawn(record_and_replay(listener, fleet.port(2, PEER), evidence.identity.exchange_key.0));
    fleet
        .troika(&format!("cluster addresses {},peer=127.0.0.1:{port}", fleet.node_arg(2)?))
        .await?;

    // Node 0 asks for every node's evidence before it refuses this.
    let key = SigningKey::from_pem(&std::fs::read(fleet.path(".troika/administrator-key.pem"))?)?;
    let ClusterStatus { id, serial, level, .. } =
        serde_json::from_value(fleet.json("status").await?["cluster"].take())?;
    let raise = sign(&key, Some(id), serial + 1, AdminAction::RaiseLevel(level + 1))?;
    assert_fails(fleet.agent(0).await?.send(&raise).await, "runs only up to");

    fleet.kill(&[2]).await?;
    let refused = timeout(TIMEOUT, fleet.troika("cluster rotate")).await?;
    assert_fails(refused, "node 2 is not ready: its answer is replayed or forged");
    fleet.expect_page(&[0, 1], "/page", "kept").await
}

fn serve_agent(port: u16, agent: impl Respond + Send) -> anyhow::Result<Thread> {
    let identity = self_signed(CertificatePurpose::LoopbackServer, "agent", generate_tls_key()?)?;
    let tls = troika_https::acceptor(&identity, Default::default())?;
    let listener = listen((Ipv4Addr::LOCALHOST, port).into())?;
    Ok(Thread::spawn("agent", || {
        troika_https::serve(listener, Some(tls), Default::default(), agent)
    })?)
}

async fn forward(url: &str, head: &Parts, body: Bytes) -> Response<Bytes> {
    let mut agent = HostHttpsClient::unauthenticated().unwrap().connect(url, None).await.unwrap();
    agent.send(head.method.clone(), head.uri.path(), body).await.unwrap()
}

/// A proxy for an agent that drops the join command. If it has a configuration history, it claims
/// that the node is a member of that cluster.
#[derive(Clone)]
struct LyingAgent {
    url: String,
    history: Option<Blob>,
}

/// Only the join command is longer, because it contains the configuration history.
const SHORT_COMMAND_BYTES: usize = 1024;

impl Respond for LyingAgent {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        if body.len() > SHORT_COMMAND_BYTES {
            return Response::builder().status(StatusCode::BAD_GATEWAY).body("".into()).unwrap();
        }
        let answer = forward(&self.url, &head, body).await;
        let Some(history) = self.history.filter(|_| head.uri.path() == routes::NODE) else {
            return answer.map(Full::new);
        };
        let info = NodeInfo {
            membership: MembershipState::Member,
            cluster: Some(history.decode::<ConfigHistory>().unwrap().cluster()),
            history: Some(history),
            ..serde_json::from_slice(answer.body()).unwrap()
        };
        Response::new(serde_json::to_vec(&info).unwrap().into())
    }
}

#[tokio::test]
async fn a_node_has_joined_only_when_its_enclave_says_so() -> TestResult {
    let fleet = Fleet::blank(ALL.len()).await?;
    let last = ALL.len() - 1;
    let (real, mut threads) = (fleet.port(last, CONSOLE), Vec::new());
    let mut apply_through = async |port: u16, history| {
        let agent = LyingAgent { url: format!("https://127.0.0.1:{real}"), history };
        threads.push(serve_agent(port, agent)?);
        fleet.write_spec("cluster.toml", &ALL, "")?;
        let text = std::fs::read_to_string(fleet.path("cluster.toml"))?;
        let text = text.replace(&format!(":{real}\""), &format!(":{port}\""));
        std::fs::write(fleet.path("cluster.toml"), text)?;
        timeout(TIMEOUT, fleet.troika("apply cluster.toml")).await?
    };
    assert_fails(apply_through(fleet.port(9, 0), None).await, "does not join");
    let refused = apply_through(fleet.port(9, 1), fleet.file()?.pending_bootstrap).await;
    assert_fails(refused, "does not confirm that it is a member");
    assert!(fleet.file()?.pending_bootstrap.is_some(), "the cluster could never be finished");

    fleet.write_spec("cluster.toml", &ALL, "")?;
    fleet.troika("apply cluster.toml").await?;
    fleet.put(last, "/page", "kept").await
}

/// A proxy for an agent. With a counter, it withholds the response to every command but a status
/// request. Without one, it is correct but slow.
#[derive(Clone)]
struct WithholdingAgent {
    url: String,
    withheld: Option<Arc<AtomicUsize>>,
    /// Commands are encrypted, but the first is a status request and all others differ in length.
    status_bytes: Arc<OnceLock<usize>>,
}

impl Respond for WithholdingAgent {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let is_command = head.uri.path() == routes::COMMANDS;
        let is_change = is_command && *self.status_bytes.get_or_init(|| body.len()) != body.len();
        let response = forward(&self.url, &head, body).await;
        match self.withheld {
            Some(count) if is_change => {
                count.fetch_add(1, Ordering::Relaxed);
                return Response::builder()
                    .status(StatusCode::BAD_GATEWAY)
                    .body("".into())
                    .unwrap();
            }
            None if !is_command => tokio::time::sleep(Duration::from_secs(2)).await,
            _ => {}
        }
        response.map(Full::new)
    }
}

#[tokio::test]
async fn a_host_that_withholds_responses_is_avoided_and_the_command_runs_once() -> TestResult {
    let fleet = Fleet::formed().await?;
    let serial = async || anyhow::Ok(fleet.json("status").await?["cluster"]["serial"].as_u64());
    let (before, withheld) = (serial().await?.unwrap(), Arc::new(AtomicUsize::new(0)));
    let (original, mut file, mut threads) = (fleet.file()?, fleet.file()?, Vec::new());
    // This keeps the command from replacing the addresses by those in a node's status.
    file.serial = u64::MAX;
    for (index, node) in file.nodes.iter_mut().enumerate() {
        let port = fleet.port(9, index as u16);
        let url = std::mem::replace(&mut node.console, format!("https://127.0.0.1:{port}"));
        let withheld = (index == 0).then(|| withheld.clone());
        let agent = WithholdingAgent { url, withheld, status_bytes: Arc::default() };
        threads.push(serve_agent(port, agent)?);
    }
    file.save_as(&fleet.path(".troika/cluster.json"))?;

    let key = SigningKey::generate()?.public()?;
    fleet.troika(&format!("admin add second {key}")).await?;
    assert_eq!(withheld.load(Ordering::Relaxed), 1);
    original.save_as(&fleet.path(".troika/cluster.json"))?;
    assert_eq!(serial().await?, Some(before + 1));
    Ok(())
}
