//! `troika console`: the console's files and its appraisals come from the operator's own machine,
//! so no node's host can forge either.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, header};
use tokio::time::timeout;
use troika_api::{Appraisal, MembershipState, NodeInfo, Session, routes};
use troika_attest::Verifier;
use troika_https::Respond;

use super::http::{self, Body, Refusal, Response, ok};
use super::{Expected, appraisal, pages, relay};
use crate::client::{Client, whole};

const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct LocalConsole {
    /// The agents' URLs. One stands in for the node that would serve the console.
    consoles: Rc<[String]>,
    home: Rc<Cell<usize>>,
    expected: Option<Rc<Expected>>,
    verifier: Rc<Verifier>,
}

impl Respond for LocalConsole {
    type Body = Body;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response {
        let (head, body) = request.into_parts();
        http::finish(self.route(&head, body).await)
    }
}

impl LocalConsole {
    pub fn new(consoles: Vec<String>, expected: Option<Expected>, verifier: &Verifier) -> Self {
        let (home, verifier) = (Rc::default(), Rc::new(verifier.clone()));
        Self { consoles: consoles.into(), home, expected: expected.map(Rc::new), verifier }
    }

    async fn route(&self, head: &Parts, body: Incoming) -> Result<Response, Refusal> {
        let path = head.uri.path();
        if !is_for_this_machine(head) {
            return Err((StatusCode::FORBIDDEN, "this console answers only to localhost".into()));
        }
        if !path.starts_with("/api/") {
            return pages::serve(head).await;
        }
        if head.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
            return Err((
                StatusCode::FORBIDDEN,
                "only the console's own pages may ask that".into(),
            ));
        }
        match (&head.method, path) {
            (&Method::POST, routes::SESSIONS) => Ok(ok(&Session { ticket: "local".into() })),
            (&Method::POST, routes::APPRAISALS) => {
                let appraisal =
                    appraisal::appraise(body, &self.verifier, self.expected.as_deref()).await?;
                Ok(ok(&Appraisal { is_by_operator: true, ..appraisal }))
            }
            (method, _) if let Some(rest) = path.strip_prefix(routes::RELAY) => {
                relay::pass_on(method, rest, body, &BTreeMap::new()).await
            }
            (&Method::GET, routes::NODE) => Ok(ok(&self.describe_home().await?)),
            (method, route) => {
                let home = self.consoles.get(self.home.get()).ok_or_else(http::no_such_route)?;
                relay::call(home, method, route, body).await
            }
        }
    }

    /// That of the first node that is what it should be. Failing that any, so the console can say why not.
    async fn describe_home(&self) -> Result<NodeInfo, Refusal> {
        let mut outcome = Err(anyhow!("there are no nodes"));
        let in_turn = self.consoles.iter().enumerate().cycle().skip(self.home.get());
        for (place, url) in in_turn.take(self.consoles.len()) {
            let described = {
                // The browser may give up first, and is then to get the next.
                let _passed = Passed(&self.home, (place + 1) % self.consoles.len());
                let described = timeout(DESCRIPTION_TIMEOUT, describe(url)).await;
                described.with_context(|| format!("{url} does not answer")).flatten()
            };
            match described {
                Ok(info) if self.is_fit(&info) => {
                    self.home.set(place);
                    return Ok(info);
                }
                Err(_) if outcome.is_ok() => {}
                unfit => outcome = unfit,
            }
        }
        outcome.map_err(http::unavailable)
    }

    fn is_fit(&self, info: &NodeInfo) -> bool {
        let expected = self.expected.as_deref();
        appraisal::forgery(info, expected).is_none()
            && (expected.is_none() || info.standing == MembershipState::Member)
    }
}

/// Moves on to a place when dropped.
struct Passed<'a>(&'a Cell<usize>, usize);

impl Drop for Passed<'_> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

async fn describe(url: &str) -> anyhow::Result<NodeInfo> {
    let mut connection = Client::unauthenticated()?.connect(url, None).await?;
    let request = Request::get(routes::NODE).body(whole(""))?;
    let response = connection.exchange_within(request, appraisal::CANDIDATE_BYTES_MAX).await?;
    serde_json::from_slice(response.body())
        .ok()
        .with_context(|| format!("{url} gives no description"))
}

/// Another site could have its own name resolve to this machine.
fn is_for_this_machine(head: &Parts) -> bool {
    let host = head.headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    matches!(host, Some(Ok(host)) if ["localhost", "127.0.0.1"].contains(&host.host()))
}
