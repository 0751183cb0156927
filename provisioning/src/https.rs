//! An HTTPS client that trusts one certificate authority.

use std::path::Path;
use std::pin::Pin;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

#[derive(Clone)]
pub struct Client(SslConnector);

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    authority: String,
    token: Option<String>,
}

impl Client {
    pub fn trusting(ca: &Path) -> anyhow::Result<Self> {
        let pem = std::fs::read(ca).with_context(|| format!("cannot read {}", ca.display()))?;
        let mut store = X509StoreBuilder::new()?;
        store.add_cert(X509::from_pem(&pem)?)?;
        let mut tls = SslConnector::builder(SslMethod::tls_client())?;
        tls.set_cert_store(store.build());
        Ok(Self(tls.build()))
    }

    pub async fn handshake(&self, url: &str) -> anyhow::Result<SslStream<TcpStream>> {
        let uri: Uri = url.parse()?;
        let host = uri.host().context("the URL has no host")?;
        let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        let mut stream = SslStream::new(self.0.configure()?.into_ssl(host)?, socket)?;
        Pin::new(&mut stream).connect().await?;
        Ok(stream)
    }

    /// `token` goes with every request.
    pub async fn connect(&self, url: &str, token: Option<&str>) -> anyhow::Result<Connection> {
        let stream = self.handshake(url).await.with_context(|| format!("cannot reach {url}"))?;
        let (sender, connection) =
            http1::Builder::new().writev(false).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let authority = url.trim_start_matches("https://").to_owned();
        Ok(Connection { sender, authority, token: token.map(|token| format!("Bearer {token}")) })
    }
}

impl Connection {
    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        let mut request = Request::builder().method(method).uri(path).header(HOST, &self.authority);
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, token);
        }
        self.sender.ready().await?;
        let response = self.sender.send_request(request.body(Full::new(body.into()))?).await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
