//! An HTTPS client.

use std::path::Path;
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use troika_api::PublicKey;
use troika_platform::certificates::{NODE_SERVER_NAME, is_node_certificate};

use crate::files;

pub type RequestBody = UnsyncBoxBody<Bytes, std::io::Error>;

#[derive(Clone)]
pub struct HostHttpsClient {
    tls: SslConnector,
    node_keys: Option<Vec<PublicKey>>,
}

pub struct HostConnection {
    /// The server's public key, in DER.
    pub server_key: Vec<u8>,
    sender: SendRequest<RequestBody>,
    authority: String,
    token: Option<String>,
}

impl HostHttpsClient {
    pub fn trusting(ca: &Path) -> Result<Self> {
        let authorities = files::parse_bytes(ca, |pem| {
            let all = X509::stack_from_pem(pem).ok().filter(|all| !all.is_empty());
            all.context("it has no certificate in PEM")
        })?;
        let mut store = X509StoreBuilder::new()?;
        authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
        let mut tls = SslConnector::builder(SslMethod::tls_client())?;
        tls.set_cert_store(store.build());
        Ok(Self { tls: tls.build(), node_keys: None })
    }

    pub fn trusting_the_system() -> Result<Self> {
        Ok(Self { tls: SslConnector::builder(SslMethod::tls_client())?.build(), node_keys: None })
    }

    /// Accepts any certificate. Use it for responses that are verified in another way.
    pub fn unauthenticated() -> Result<Self> {
        // Shared, because loading the system's CA certificates takes tens of milliseconds.
        static SHARED: LazyLock<Result<SslConnector, ErrorStack>> = LazyLock::new(|| {
            let mut tls = SslConnector::builder(SslMethod::tls_client())?;
            tls.set_verify(SslVerifyMode::NONE);
            Ok(tls.build())
        });
        Ok(Self { tls: (*SHARED).clone()?, node_keys: None })
    }

    /// Authenticates the HTTPS endpoint by these node keys, whatever certificate browsers get.
    pub fn trusting_nodes(node_keys: Vec<PublicKey>) -> Result<Self> {
        Ok(Self { node_keys: Some(node_keys), ..Self::unauthenticated()? })
    }

    pub async fn handshake(&self, url: &str) -> Result<SslStream<TcpStream>> {
        let uri: Uri = url.parse()?;
        let host = uri.host().filter(|_| uri.scheme_str() == Some("https"));
        let host = host.context("the URL must begin with https://")?.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        let name = if self.node_keys.is_some() { NODE_SERVER_NAME } else { host };
        let mut stream = SslStream::new(self.tls.configure()?.into_ssl(name)?, socket)?;
        let connected = Pin::new(&mut stream).connect().await;
        let verified = stream.ssl().verify_result();
        let is_trusted = verified == X509VerifyResult::OK || stream.ssl().verify_mode().is_empty();
        ensure!(connected.is_ok() || is_trusted, "its certificate is not trusted: {verified}");
        connected?;
        if let Some(keys) = &self.node_keys {
            let shown = stream.ssl().peer_certificate();
            let is_known =
                shown.is_some_and(|shown| keys.iter().any(|key| is_node_certificate(&shown, key)));
            ensure!(
                is_known,
                "it is not a node of this cluster; `troika status` updates the cluster file"
            );
        }
        Ok(stream)
    }

    /// `token` is sent with every request.
    pub async fn connect(&self, url: &str, token: Option<&str>) -> Result<HostConnection> {
        let stream = self.handshake(url).await.with_context(|| format!("cannot reach {url}"))?;
        let certificate =
            stream.ssl().peer_certificate().context("the server has no certificate")?;
        let server_key = certificate.public_key()?.public_key_to_der()?;
        let (sender, connection) =
            http1::Builder::new().writev(false).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let authority =
            url.parse::<Uri>()?.authority().map(ToString::to_string).unwrap_or_default();
        let token = token.map(|token| format!("Bearer {token}"));
        Ok(HostConnection { server_key, sender, authority, token })
    }
}

impl HostConnection {
    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> Result<Response<Bytes>> {
        self.exchange(Request::builder().method(method).uri(path).body(full_body(body))?).await
    }

    /// Limits the size of the response, for untrusted servers.
    pub async fn get_within(&mut self, path: &str, bytes_max: usize) -> Result<Response<Bytes>> {
        self.exchange_within(Request::get(path).body(full_body(""))?, bytes_max).await
    }

    pub async fn exchange_within(
        &mut self,
        request: Request<RequestBody>,
        bytes_max: usize,
    ) -> Result<Response<Bytes>> {
        let (head, body) = self.send_streaming(request).await?.into_parts();
        let body = Limited::new(body, bytes_max).collect().await.ok();
        let body = body.with_context(|| {
            format!("the response is incomplete, or longer than {} KiB", bytes_max / 1024)
        })?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    pub async fn exchange(&mut self, request: Request<RequestBody>) -> Result<Response<Bytes>> {
        let (head, body) = self.send_streaming(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// Adds the host and the token, unless the request has its own.
    pub async fn send_streaming(
        &mut self,
        mut request: Request<RequestBody>,
    ) -> Result<Response<Incoming>> {
        request.headers_mut().entry(HOST).or_insert(self.authority.parse()?);
        if let Some(token) = &self.token {
            request.headers_mut().entry(AUTHORIZATION).or_insert(token.parse()?);
        }
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }
}

/// Sends one GET over a new connection, and accepts any certificate.
pub async fn get_unauthenticated(
    url: &str,
    path: &str,
    time_limit: Duration,
    bytes_max: usize,
) -> Result<Response<Bytes>> {
    let client = HostHttpsClient::unauthenticated()?;
    let get = async { client.connect(url, None).await?.get_within(path, bytes_max).await };
    timeout(time_limit, get).await.with_context(|| format!("{url} does not answer"))?
}

pub fn full_body(bytes: impl Into<Bytes>) -> RequestBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}
