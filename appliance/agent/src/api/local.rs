//! `troika console`: the console's files and its appraisals come from the operator's own machine,
//! so no node's host can forge either.

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode, header};
use troika_api::{Appraisal, LETTER_BYTES_MAX, Session, routes};
use troika_attest::Verifier;
use troika_https::Respond;
use troika_wire::Digest;

use super::http::{self, Body, Refusal, Response, ok};
use super::{appraisal, pages, relay};

#[derive(Clone)]
pub struct LocalConsole {
    /// The agents' URLs. One stands in for the node that would serve the console.
    consoles: Rc<[String]>,
    home: Rc<Cell<usize>>,
    cluster: Option<Digest>,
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
    pub fn new(consoles: Vec<String>, cluster: Option<Digest>, verifier: &Verifier) -> Self {
        let (home, verifier) = (Rc::default(), Rc::new(verifier.clone()));
        Self { consoles: consoles.into(), home, cluster, verifier }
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
                let appraisal = appraisal::appraise(body, &self.verifier, self.cluster).await?;
                Ok(ok(&Appraisal { is_by_operator: true, ..appraisal }))
            }
            (method, _) if let Some(rest) = path.strip_prefix(routes::RELAY) => {
                relay::pass_on(method, rest, body).await
            }
            (method, route) => self.ask_home(method, route, body).await,
        }
    }

    /// Only a description is sought from one node after another, because a letter is for one.
    async fn ask_home(
        &self,
        method: &Method,
        route: &str,
        body: Incoming,
    ) -> Result<Response, Refusal> {
        let (body, mut answer) =
            (http::read_bytes(body, LETTER_BYTES_MAX).await?, Err(http::no_such_route()));
        let attempts = if route == routes::NODE { self.consoles.len() } else { 1 };
        let in_turn = self.consoles.iter().enumerate().cycle().skip(self.home.get());
        for (place, url) in in_turn.take(attempts) {
            answer = relay::call(url, method, route, body.clone()).await;
            if answer.as_ref().is_ok_and(|response| response.status().is_success()) {
                self.home.set(place);
                break;
            }
        }
        answer
    }
}

/// Another site could have its own name resolve to this machine.
fn is_for_this_machine(head: &Parts) -> bool {
    let host = head.headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    matches!(host, Some(Ok(host)) if ["localhost", "127.0.0.1"].contains(&host.host()))
}
