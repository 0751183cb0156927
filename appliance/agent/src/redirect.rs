//! The plain port, which only sends clients to HTTPS. It holds no secret, so the agent serves it.

use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, LOCATION};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode};
use troika_https::Respond;

#[derive(Clone)]
pub struct Redirect {
    pub https_port: u16,
}

impl Redirect {
    fn location(&self, request: &Request<Incoming>) -> Option<HeaderValue> {
        let authority = Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok()?;
        let port =
            if self.https_port == 443 { String::new() } else { format!(":{}", self.https_port) };
        let path = request.uri().path_and_query().filter(|path| path.path().starts_with('/'))?;
        format!("https://{}{port}{path}", authority.host()).try_into().ok()
    }
}

impl Respond for Redirect {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response<Full<Bytes>> {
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
