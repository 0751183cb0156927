//! Makes the node's calls to an ACME server.

use std::time::Duration;

use anyhow::Context;
use hyper::header::USER_AGENT;
use hyper::{Request, Uri};
use tokio::time::timeout;
use troika_api::Blob;
use troika_api::control::{HttpAnswer, HttpCall};

use crate::client::{Client, whole};

const TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_BYTES_MAX: usize = 256 * 1024;

pub async fn fetch(
    HttpCall { method, url, headers, body, server_ca }: HttpCall,
) -> anyhow::Result<HttpAnswer> {
    let call = async {
        let client = server_ca
            .map_or_else(Client::trusting_the_system, |pem| Client::trusting_pem(pem.as_bytes()))?;
        let path = url.parse::<Uri>()?.path_and_query().map_or("/".into(), ToString::to_string);
        let request = Request::builder().method(&*method).uri(path);
        let mut request = headers
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .body(whole(body.0))?;
        request
            .headers_mut()
            .entry(USER_AGENT)
            .or_insert(concat!("troika/", env!("CARGO_PKG_VERSION")).parse()?);
        client.connect(&url, None).await?.exchange_within(request, ANSWER_BYTES_MAX).await
    };
    let (head, body) = timeout(TIMEOUT, call)
        .await
        .with_context(|| format!("{url} does not answer"))??
        .into_parts();
    let headers = head
        .headers
        .iter()
        .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
    Ok(HttpAnswer {
        status: head.status.as_u16(),
        headers: headers.collect(),
        body: Blob(body.into()),
    })
}
