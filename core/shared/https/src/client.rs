//! An HTTPS client for use inside an enclave. TLS ends here, so the host cannot forge a response.

use std::pin::Pin;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

const RESPONSE_BYTES_MAX: usize = 256 * 1024;

#[derive(Clone)]
pub struct HttpsClient(SslConnector);

impl HttpsClient {
    /// Trusts only `roots`, and checks dates against `unix_seconds`, because the host sets the
    /// clock.
    pub fn new(roots: Vec<X509>, unix_seconds: u64) -> anyhow::Result<Self> {
        let mut store = X509StoreBuilder::new()?;
        roots.into_iter().try_for_each(|root| store.add_cert(root))?;
        let mut tls = SslConnector::builder(SslMethod::tls_client())?;
        tls.set_cert_store(store.build());
        tls.verify_param_mut().set_time(unix_seconds.try_into()?);
        Ok(Self(tls.build()))
    }

    /// Sends the request on a new connection. The request must have an absolute URL.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> anyhow::Result<Response<Bytes>> {
        let url = request.uri().clone();
        let authority = url.authority().filter(|_| url.scheme_str() == Some("https"));
        let authority = authority.with_context(|| format!("{url} is not an https:// URL"))?;
        let host = authority.host().trim_matches(['[', ']']);
        let stream = self.connect(host, authority.port_u16().unwrap_or(443)).await;
        let stream = stream.with_context(|| format!("cannot reach {url}"))?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);

        request.headers_mut().insert(HOST, authority.as_str().parse()?);
        *request.uri_mut() = url.path_and_query().map_or("/", |path| path.as_str()).parse()?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, RESPONSE_BYTES_MAX).collect().await.ok();
        let body =
            body.with_context(|| format!("the response from {url} is truncated or too long"))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    async fn connect(&self, host: &str, port: u16) -> anyhow::Result<SslStream<TcpStream>> {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let mut stream = SslStream::new(self.0.configure()?.into_ssl(host)?, socket)?;
        let connected = Pin::new(&mut stream).connect().await;
        match (connected, stream.ssl().verify_result()) {
            (Ok(()), _) => Ok(stream),
            (Err(error), X509VerifyResult::OK) => Err(error.into()),
            (Err(_), why) => Err(anyhow!("its certificate is not trusted ({why})")),
        }
    }
}
