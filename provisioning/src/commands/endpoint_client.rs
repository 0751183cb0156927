//! A client for the cluster's HTTPS endpoint. A failed request is retried on the next node with the
//! same `Idempotency-Key`, so it is executed only once.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use troika_agent::client::{HostConnection, HostHttpsClient, RequestBody, full_body};
use troika_api::site::DRAFT_HEADER;
use troika_operations::site::FolderId;

use crate::ClusterFile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the 5 s that a node takes to report that it has no quorum.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);
const ROUNDS: usize = 2;
const PAUSE: Duration = Duration::from_millis(200);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'_').remove(b'-').remove(b'.');

pub struct EndpointClient {
    pub host: Option<String>,
    pub draft: Option<FolderId>,
    cluster: Rc<(ClusterFile, HostHttpsClient)>,
    urls: Vec<String>,
    connection: Option<HostConnection>,
}

impl EndpointClient {
    /// `token` overrides the token in the cluster file.
    pub fn open(path: &Path, token: Option<String>) -> Result<Self> {
        let mut file = ClusterFile::load(path)?;
        if let Some(token) = token {
            // An empty secret in CI must not fall back to a token with more rights.
            file.token = token.trim().to_owned();
            ensure!(!file.token.is_empty(), "the token in --token or TROIKA_TOKEN is empty");
        }
        ensure!(
            !file.token.is_empty(),
            "{} has no token; give one with --token or TROIKA_TOKEN",
            path.display()
        );
        let (client, urls) =
            (file.client()?, file.nodes.iter().map(|node| node.url.clone()).collect());
        let cluster = Rc::new((file, client));
        Ok(Self { host: None, draft: None, cluster, urls, connection: None })
    }

    /// Returns a copy of this client that opens its own connection.
    pub fn new_connection(&self) -> Self {
        self.with_urls(self.urls.clone())
    }

    /// Returns a client for each node, which uses only that node.
    pub fn per_node(&self) -> Vec<Self> {
        self.urls.iter().map(|url| self.with_urls(vec![url.clone()])).collect()
    }

    /// The node that the next request goes to.
    pub fn url(&self) -> &str {
        &self.urls[0]
    }

    pub async fn get<T: DeserializeOwned>(&mut self, route: &str) -> Result<T> {
        self.call(Method::GET, route, &()).await
    }

    /// `route` is below `/_troika/`. An empty body stands for `()`, both ways.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        let json =
            Some(serde_json::to_vec(body)?).filter(|json| json != b"null").unwrap_or_default();
        let answer = self.request(method, &format!("/_troika/{route}"), json).await?;
        serde_json::from_slice(if answer.is_empty() { b"null" } else { &answer })
            .context("the node sent an unexpected response")
    }

    pub async fn request(&mut self, method: Method, target: &str, json: Vec<u8>) -> Result<Bytes> {
        self.request_within(RESPONSE_TIMEOUT, method, target, json).await
    }

    pub async fn request_within(
        &mut self,
        time_limit: Duration,
        method: Method,
        target: &str,
        json: Vec<u8>,
    ) -> Result<Bytes> {
        let key = hex::encode(troika_platform::random::<16>()?);
        let request = |builder: Builder| {
            let builder = builder.method(&method).uri(target).header("idempotency-key", &key);
            Ok(builder.header(CONTENT_TYPE, "application/json").body(full_body(json.clone()))?)
        };
        self.send(time_limit, request).await
    }

    /// `request` is called for each attempt.
    pub async fn send(
        &mut self,
        time_limit: Duration,
        request: impl Fn(Builder) -> Result<Request<RequestBody>>,
    ) -> Result<Bytes> {
        let mut failure = anyhow!("there are no nodes");
        for _ in 0..ROUNDS * self.urls.len() {
            let mut builder = Request::builder();
            if let Some(host) = &self.host {
                builder = builder.header(HOST, host);
            }
            if let Some(draft) = self.draft {
                builder = builder.header(DRAFT_HEADER, draft);
            }
            failure = match self.attempt(time_limit, request(builder)?).await {
                Ok(response) if response.status().is_success() => return Ok(response.into_body()),
                Ok(response) => {
                    let (text, status) =
                        (String::from_utf8_lossy(response.body()), response.status());
                    let why = anyhow!("{} ({status})", text.trim());
                    ensure!(status == StatusCode::SERVICE_UNAVAILABLE, why);
                    why
                }
                Err(error) => error,
            };
            self.connection = None;
            self.urls.rotate_left(1);
            sleep(PAUSE).await;
        }
        Err(failure)
    }

    async fn attempt(
        &mut self,
        time_limit: Duration,
        request: Request<RequestBody>,
    ) -> Result<Response<Bytes>> {
        let ((file, client), url) = (&*self.cluster, &self.urls[0]);
        let timed_out = || format!("{url} does not answer");
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(
                timeout(CONNECT_TIMEOUT, client.connect(url, Some(&file.token)))
                    .await
                    .with_context(timed_out)??,
            ),
        };
        timeout(time_limit, connection.exchange(request)).await.with_context(timed_out)?
    }

    fn with_urls(&self, urls: Vec<String>) -> Self {
        let (host, cluster) = (self.host.clone(), self.cluster.clone());
        Self { host, draft: self.draft, cluster, urls, connection: None }
    }
}

pub fn escape(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED).to_string()
}
