//! A client for any cluster that has a `cluster.json`, however it was started.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::{Request, Response};
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use troika_agent::client::{HostHttpsClient, full_body};
use troika_api::NodeStatus;
use troika_provisioning::ClusterFile;

pub struct ClusterClient {
    pub path: PathBuf,
    pub file: ClusterFile,
    /// Each request goes to the next node.
    turn: Cell<usize>,
}

/// Sends requests to one site, with an optional token.
#[derive(Clone, Copy)]
pub struct SiteClient<'a> {
    session: &'a ClusterClient,
    host: &'a str,
    token: Option<&'a str>,
}

pub fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

impl ClusterClient {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Ok(Self { path: path.into(), file: ClusterFile::load(path)?, turn: Cell::new(0) })
    }

    pub fn anonymous<'a>(&'a self, host: &'a str) -> SiteClient<'a> {
        SiteClient { session: self, host, token: None }
    }

    pub fn owner<'a>(&'a self, host: &'a str) -> SiteClient<'a> {
        self.anonymous(host).with_token(&self.file.token)
    }

    pub async fn troika(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let cluster = self.path.to_str().context("the path is not UTF-8")?;
        crate::run("troika", &[&["--cluster", cluster], arguments].concat()).await
    }

    pub async fn json(&self, arguments: &[&str]) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.troika(&[arguments, &["--json"]].concat()).await?)?)
    }

    pub async fn status(&self, node: usize) -> anyhow::Result<NodeStatus> {
        self.turn.set(node);
        Ok(serde_json::from_value(self.owner("localhost").json("GET /_troika/status", "").await?)?)
    }

    /// The certificate that a node shows for a name.
    pub async fn served_certificate(&self, node: usize, name: &str) -> anyhow::Result<X509> {
        let mut tls = SslConnector::builder(SslMethod::tls_client())?;
        tls.set_verify(SslVerifyMode::NONE);
        let port = self.file.nodes[node].url.rsplit(':').next().context("no port")?.parse()?;
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        let mut stream = SslStream::new(tls.build().configure()?.into_ssl(name)?, socket)?;
        Pin::new(&mut stream).connect().await?;
        stream.ssl().peer_certificate().context("it shows no certificate")
    }
}

impl<'a> SiteClient<'a> {
    pub fn with_token(self, token: &'a str) -> Self {
        Self { token: Some(token), ..self }
    }

    /// `line` is a method and a path.
    pub async fn request(
        self,
        line: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> anyhow::Result<Response<Bytes>> {
        let ClusterClient { file, turn, .. } = self.session;
        let url = &file.nodes[turn.replace(turn.get() + 1) % file.nodes.len()].url;
        let (method, path) = line.split_once(' ').context("no path")?;
        let mut request = Request::builder().method(method).uri(path).header("host", self.host);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let mut connection = HostHttpsClient::unauthenticated()?.connect(url, self.token).await?;
        connection.exchange(request.body(full_body(body.to_owned()))?).await
    }

    pub async fn status(self, line: &str, body: &str) -> anyhow::Result<u16> {
        Ok(self.request(line, &[], body).await?.status().as_u16())
    }

    /// Returns the status and the body.
    pub async fn get(self, path: &str) -> anyhow::Result<String> {
        let response = self.request(&format!("GET {path}"), &[], "").await?;
        Ok(format!("{} {}", response.status().as_u16(), str::from_utf8(response.body())?))
    }

    pub async fn json(self, line: &str, body: &str) -> anyhow::Result<Value> {
        let response = self.request(line, &[], body).await?;
        ensure!(response.status().is_success(), "{line}: {response:?}");
        Ok(serde_json::from_slice(response.body())?)
    }

    pub async fn etcd(self, call: &str, request: Value) -> anyhow::Result<Value> {
        self.json(&format!("POST /v3/{call}"), &request.to_string()).await
    }
}
