//! The HTTPS connection to the CA. It is authenticated inside the enclave, because a host that
//! could impersonate the CA could get its own account into the CAA record.

use std::pin::Pin;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{Request, Response};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use openssl::x509::X509;
use tokio::time::timeout;
use troika_api::Acme;
use troika_https::client::HttpsClient;
use troika_platform::chains::CLOCK_SLACK_SECONDS;
use troika_wire::bundle::UnixMs;

use crate::acme::browser_roots;

const TIMEOUT: Duration = Duration::from_secs(30);
const SOFTWARE: HeaderValue =
    HeaderValue::from_static(concat!("troika/", env!("CARGO_PKG_VERSION")));

#[derive(Clone)]
pub struct AcmeTransport(HttpsClient);

impl AcmeTransport {
    pub fn new(Acme { server_ca, roots, .. }: &Acme, now: UnixMs) -> anyhow::Result<Self> {
        let trusted = match (server_ca, roots) {
            (Some(pem), _) => X509::stack_from_pem(pem.as_bytes())?,
            (None, Some(pem)) => [X509::stack_from_pem(pem.as_bytes())?, browser_roots()].concat(),
            (None, None) => browser_roots(),
        };
        // The agreed time lags behind the hosts' clocks.
        HttpsClient::new(trusted, now / 1000 + CLOCK_SLACK_SECONDS).map(Self)
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> anyhow::Result<Response<Bytes>> {
        let url = request.uri().clone();
        request.headers_mut().entry(USER_AGENT).or_insert(SOFTWARE);
        let answered = timeout(TIMEOUT, self.0.send(request)).await;
        answered.with_context(|| format!("{url} does not answer"))?
    }
}

impl HttpClient for AcmeTransport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let transport = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let sent = transport.send(Request::from_parts(head, Full::new(body.to_bytes()))).await;
            let response = sent.map_err(|why| Error::Other(format!("{why:#}").into()))?;
            Ok(response.map(Full::new).into())
        })
    }
}
