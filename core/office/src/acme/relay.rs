//! An authority's HTTPS, through the agent.

use std::pin::Pin;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use troika_api::Blob;
use troika_api::control::{HttpAnswer, HttpCall};
use troika_runtime::agent;

/// With the authority of the server's own certificate, if the system does not know it.
pub struct Relay(pub Option<String>);

impl HttpClient for Relay {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let server_ca = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            let headers = head.headers.iter().map(|(name, value)| {
                (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
            });
            let call = HttpCall {
                method: head.method.to_string(),
                url: head.uri.to_string(),
                headers: headers.collect(),
                body: Blob(body.to_bytes().into()),
                server_ca,
            };
            let HttpAnswer { status, headers, body } =
                agent::fetch(call).await.map_err(|why| Error::Other(why.into()))?;
            let response = Response::builder().status(status);
            let response = headers
                .into_iter()
                .fold(response, |response, (name, value)| response.header(name, value));
            Ok(response.body(Full::new(Bytes::from(body.0)))?.into())
        })
    }
}
