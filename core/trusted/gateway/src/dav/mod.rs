//! WebDAV, classes 1 and 2 (RFC 4918).

mod claims;
mod locks;
mod properties;
mod xml;

use hyper::body::Incoming;
use hyper::header::{self, HeaderName};
use hyper::{StatusCode, Uri};
use troika_operations::site::{Answer, Change, Refusal, Transfer};

pub use self::claims::claims;
use crate::context::{RequestContext, host_name};
use crate::problem::Problem;
use crate::response::{self, METHODS, NOT_ALLOWED, Response};
use crate::{body, content_type, path};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Zero,
    One,
    Infinity,
}

pub fn options() -> Response {
    let response = response::with(response::whole(StatusCode::OK, ""), header::ALLOW, METHODS);
    let response = response::with(response, HeaderName::from_static("dav"), "1, 2");
    response::with(response, HeaderName::from_static("ms-author-via"), "DAV")
}

pub async fn route(visit: &RequestContext<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    let method = visit.head.method.as_str();
    if !METHODS.split(", ").any(|known| known == method) {
        return Err(NOT_ALLOWED);
    }
    if method == "PROPFIND" {
        return properties::find(visit, body).await;
    }
    visit.require_writer().await?;
    match (method, depth(visit)?) {
        ("MKCOL", _) => make_folder(visit, body).await,
        ("MOVE", Depth::Infinity) => transfer(visit, Transfer::Move).await,
        ("COPY", Depth::Infinity) => transfer(visit, Transfer::Copy).await,
        ("COPY", Depth::Zero) => transfer(visit, Transfer::CopyWithoutEntries).await,
        ("PROPPATCH", _) => properties::patch(visit, body).await,
        ("LOCK", depth @ (Depth::Zero | Depth::Infinity)) => {
            locks::lock(visit, depth == Depth::Infinity, body).await
        }
        ("UNLOCK", _) => locks::unlock(visit).await,
        _ => Err(Problem::bad_request("This method does not take that Depth.")),
    }
}

fn depth(visit: &RequestContext) -> Result<Depth, Problem> {
    match visit.header("depth") {
        Some("0") => Ok(Depth::Zero),
        Some("1") => Ok(Depth::One),
        Some(other) if !other.eq_ignore_ascii_case("infinity") => {
            Err(Problem::bad_request("Depth is 0, 1 or infinity."))
        }
        _ => Ok(Depth::Infinity),
    }
}

async fn make_folder(visit: &RequestContext<'_>, body: &mut Incoming) -> Result<Response, Problem> {
    if !body::whole(visit, body, xml::BODY_KIB_MAX).await?.is_empty() {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "MKCOL takes no body."));
    }
    visit.write(Change::MakeFolder).await.map(|_| response::written(true))
}

async fn transfer(visit: &RequestContext<'_>, how: Transfer) -> Result<Response, Problem> {
    let destination = visit.header("destination").and_then(parse_url);
    let destination =
        destination.ok_or(Problem::bad_request("This needs a URL in Destination."))?;
    if destination.host().is_some_and(|host| host_name(host) != visit.target.host) {
        return Err(Problem::new(
            StatusCode::BAD_GATEWAY,
            "The destination must be on the same host.",
        ));
    }
    let to = path::normalize(destination.path())?;
    if path::is_reserved(&to) {
        return Err(Refusal::Forbidden.into());
    }
    let overwrite = match visit.header("overwrite") {
        None | Some("T" | "t") => true,
        Some("F" | "f") => false,
        Some(_) => return Err(Problem::bad_request("Overwrite is T or F.")),
    };
    let media_types = [&visit.target.path, &to].map(|it| content_type::suggested_by(it).to_owned());
    let transfer = Change::Transfer { to, overwrite, how, media_types: media_types.into() };
    let answer = visit.write(transfer).await?;
    Ok(response::written(answer == Answer::Created))
}

/// Some clients leave spaces as they are.
fn parse_url(text: &str) -> Option<Uri> {
    text.replace(' ', "%20").parse().ok()
}
