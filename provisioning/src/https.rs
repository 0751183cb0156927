//! An HTTPS client that trusts only the authorities in one file.

use std::path::Path;
use std::pin::Pin;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;

#[derive(Clone)]
pub struct Client(SslConnector);

pub struct Connection {
    sender: SendRequest<Body>,
    authority: String,
    token: Option<String>,
}

impl Client {
    pub fn trusting(ca: &Path) -> anyhow::Result<Self> {
        let pem = std::fs::read(ca).with_context(|| format!("cannot read {}", ca.display()))?;
        let mut store = X509StoreBuilder::new()?;
        let authorities = X509::stack_from_pem(&pem).ok().filter(|all| !all.is_empty());
        for authority in
            authorities.with_context(|| format!("{} has no certificate in PEM", ca.display()))?
        {
            store.add_cert(authority)?;
        }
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
        let authority = url.trim_start_matches("https://").trim_end_matches('/').to_owned();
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
        self.exchange(Request::builder().method(method).uri(path).body(whole(body))?).await
    }

    pub async fn exchange(&mut self, request: Request<Body>) -> anyhow::Result<Response<Bytes>> {
        let (head, body) = self.begin(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// Adds the host and the token, unless the request has its own.
    pub async fn begin(
        &mut self,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        request.headers_mut().entry(HOST).or_insert(self.authority.parse()?);
        if let Some(token) = &self.token {
            request.headers_mut().entry(AUTHORIZATION).or_insert(token.parse()?);
        }
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}
