//! The server of `troika console`. It serves the console's files and appraises evidence on the
//! operator's own machine, so that no node's host can forge either.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, header};
use troika_api::{Appraisal, ConsoleSession, MembershipState, NodeInfo, routes};
use troika_attest::EvidenceVerifier;
use troika_https::Respond;

use super::http::{self, ApiBody, ApiResponse, ApiResult, HttpError, ok};
use super::{appraisal, pages, relay};
use crate::client::get_unauthenticated;
use crate::membership::ExpectedCluster;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct LocalConsole {
    /// The agents' URLs. Requests that are not relayed go to the one at index `current`.
    consoles: Rc<[String]>,
    current: Rc<Cell<usize>>,
    expected: Option<Rc<ExpectedCluster>>,
    verifier: Rc<EvidenceVerifier>,
}

impl Respond for LocalConsole {
    type Body = ApiBody;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> ApiResponse {
        let (head, body) = request.into_parts();
        http::finish(self.route(&head, body).await)
    }
}

impl LocalConsole {
    pub fn new(
        consoles: Vec<String>,
        expected: Option<ExpectedCluster>,
        verifier: &EvidenceVerifier,
    ) -> Self {
        let (current, verifier) = (Rc::default(), Rc::new(verifier.clone()));
        Self { consoles: consoles.into(), current, expected: expected.map(Rc::new), verifier }
    }

    async fn route(&self, head: &Parts, body: Incoming) -> ApiResult {
        let path = head.uri.path();
        let forbidden = |why: &str| Err((StatusCode::FORBIDDEN, why.into()));
        if !is_for_this_machine(head) {
            return forbidden("this console answers only to localhost");
        }
        if !path.starts_with("/api/") {
            return pages::serve(head).await;
        }
        if head.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
            return forbidden("only the console's own pages may call this API");
        }
        match (&head.method, path) {
            (&Method::POST, routes::SESSIONS) => Ok(ok(&ConsoleSession { ticket: "local".into() })),
            (&Method::POST, routes::APPRAISALS) => {
                let appraisal =
                    appraisal::appraise(body, &self.verifier, self.expected.as_deref()).await?;
                Ok(ok(&Appraisal { is_by_operator: true, ..appraisal }))
            }
            (method, _) if let Some(rest) = path.strip_prefix(routes::RELAY) => {
                relay::forward(method, rest, body, &BTreeMap::new()).await
            }
            (&Method::GET, routes::NODE) => Ok(ok(&self.describe_current().await?)),
            (method, route) => {
                let current =
                    self.consoles.get(self.current.get()).ok_or_else(http::no_such_route)?;
                relay::call(current, method, route, body).await
            }
        }
    }

    /// Describes the first acceptable node. If there is none, it describes any node, so that the
    /// console can show what is wrong.
    async fn describe_current(&self) -> Result<NodeInfo, HttpError> {
        let mut outcome = Err(anyhow!("there are no nodes"));
        let rotation = self.consoles.iter().enumerate().cycle().skip(self.current.get());
        for (index, url) in rotation.take(self.consoles.len()) {
            let described = {
                // If the browser gives up and this future is dropped, its retry goes to the next
                // node.
                let _advance = AdvanceOnDrop(&self.current, (index + 1) % self.consoles.len());
                describe(url).await
            };
            match described {
                Ok(info) if self.is_acceptable(&info) => {
                    self.current.set(index);
                    return Ok(info);
                }
                Err(_) if outcome.is_ok() => {}
                other => outcome = other,
            }
        }
        outcome.map_err(http::unavailable)
    }

    fn is_acceptable(&self, info: &NodeInfo) -> bool {
        let expected = self.expected.as_deref();
        appraisal::detect_forgery(info, expected).is_none()
            && (expected.is_none() || info.membership == MembershipState::Member)
    }
}

/// Sets the current node's index when dropped.
struct AdvanceOnDrop<'a>(&'a Cell<usize>, usize);

impl Drop for AdvanceOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

async fn describe(url: &str) -> Result<NodeInfo> {
    let response = get_unauthenticated(url, routes::NODE, TIMEOUT, appraisal::BYTES_MAX).await?;
    serde_json::from_slice(response.body())
        .ok()
        .with_context(|| format!("{url} did not return a node description"))
}

/// Guards against DNS rebinding: another site could make its name resolve to this machine.
fn is_for_this_machine(head: &Parts) -> bool {
    let host = head.headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    matches!(host, Some(Ok(host)) if ["localhost", "127.0.0.1"].contains(&host.host()))
}
