//! The plain HTTP port, which answers ACME challenges and redirects everything else to HTTPS. It
//! needs no secret, so the agent serves it.

use std::net::IpAddr;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, LOCATION};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use troika_control::messages::AgentRequest;
use troika_https::Respond;
use troika_runtime::Shares;

use crate::node::CurrentNode;

/// Limits concurrent challenge lookups, so that the node still has capacity for commands.
pub const CHALLENGES_MAX: usize = 64;
const CHALLENGES: &str = "/.well-known/acme-challenge/";

#[derive(Clone)]
pub struct PlainPort {
    pub https_port: u16,
    pub limits: Rc<Shares>,
    pub node: CurrentNode,
}

impl PlainPort {
    async fn challenge(&self, path: &str, client: IpAddr) -> Option<String> {
        let (token, node) = (path.strip_prefix(CHALLENGES)?, self.node.borrow().clone()?);
        let _slot = self.limits.try_acquire(client)?;
        node.request_text(AgentRequest::Challenge(token.to_owned())).await.ok()
    }

    fn location(&self, request: &Request<Incoming>) -> Option<HeaderValue> {
        let authority = Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok()?;
        let port =
            if self.https_port == 443 { String::new() } else { format!(":{}", self.https_port) };
        let path = request.uri().path_and_query().filter(|path| path.path().starts_with('/'))?;
        format!("https://{}{port}{path}", authority.host()).try_into().ok()
    }
}

impl Respond for PlainPort {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, client: IpAddr) -> Response<Full<Bytes>> {
        if let Some(answer) = self.challenge(request.uri().path(), client).await {
            return Response::new(answer.into());
        }
        let mut response = Response::new(Full::from(
            "This port only redirects to HTTPS, given a Host and a path.\n",
        ));
        let location = self.location(&request);
        *response.status_mut() = match (&location, request.method()) {
            (None, _) => StatusCode::BAD_REQUEST,
            (_, &Method::GET | &Method::HEAD) => StatusCode::MOVED_PERMANENTLY,
            _ => StatusCode::PERMANENT_REDIRECT,
        };
        response.headers_mut().extend(location.map(|location| (LOCATION, location)));
        response
    }
}
