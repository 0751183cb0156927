//! WebDAV, classes 1 and 2 (RFC 4918).

mod locks;
mod properties;
mod xml;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName};
use troika_operations::site::{ResourceChange, TransferKind};
use troika_operations::{Response, ServiceError};

use crate::http::problem::Problem;
use crate::http::response::{self, HttpResponse, METHODS, NOT_ALLOWED};
use crate::http::{host_name, path};
use crate::request::{RequestContext, body};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Zero,
    One,
    Infinity,
}

pub fn options() -> HttpResponse {
    let response = response::with(response::whole(StatusCode::OK, ""), header::ALLOW, METHODS);
    let response = response::with(response, HeaderName::from_static("dav"), "1, 2");
    response::with(response, HeaderName::from_static("ms-author-via"), "DAV")
}

pub async fn route(
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse, Problem> {
    let method = context.head.method.as_str();
    if !METHODS.split(", ").any(|known| known == method) {
        return Err(NOT_ALLOWED);
    }
    if method == "PROPFIND" {
        return properties::find(context, body).await;
    }
    context.require_writer().await?;
    match (method, depth(context)?) {
        ("MKCOL", _) => make_folder(context, body).await,
        ("MOVE", Depth::Infinity) => transfer(context, TransferKind::Move).await,
        ("COPY", Depth::Infinity) => transfer(context, TransferKind::Copy).await,
        ("COPY", Depth::Zero) => transfer(context, TransferKind::CopyWithoutEntries).await,
        ("PROPPATCH", _) => properties::patch(context, body).await,
        ("LOCK", depth @ (Depth::Zero | Depth::Infinity)) => {
            locks::lock(context, depth == Depth::Infinity, body).await
        }
        ("UNLOCK", _) => locks::unlock(context).await,
        _ => Err(Problem::bad_request("This method does not take that Depth.")),
    }
}

fn depth(context: &RequestContext) -> Result<Depth, Problem> {
    match context.header("depth") {
        Some("0") => Ok(Depth::Zero),
        Some("1") => Ok(Depth::One),
        Some(other) if !other.eq_ignore_ascii_case("infinity") => {
            Err(Problem::bad_request("Depth is 0, 1 or infinity."))
        }
        _ => Ok(Depth::Infinity),
    }
}

async fn make_folder(
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse, Problem> {
    if !body::read_all(context, body, xml::BODY_KIB_MAX).await?.is_empty() {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "MKCOL takes no body."));
    }
    context.write(ResourceChange::MakeFolder).await.map(|_| response::written(true))
}

async fn transfer(
    context: &RequestContext<'_>,
    how: TransferKind,
) -> Result<HttpResponse, Problem> {
    let destination = context.header("destination").and_then(path::parse_url);
    let destination =
        destination.ok_or(Problem::bad_request("This needs a URL in Destination."))?;
    if destination.host().is_some_and(|host| host_name(host) != context.target.host) {
        return Err(Problem::new(
            StatusCode::BAD_GATEWAY,
            "The destination must be on the same host.",
        ));
    }
    let to = path::normalize(destination.path())?;
    if path::is_reserved(&to) {
        return Err(ServiceError::Forbidden.into());
    }
    let overwrite = match context.header("overwrite") {
        None | Some("T" | "t") => true,
        Some("F" | "f") => false,
        Some(_) => return Err(Problem::bad_request("Overwrite is T or F.")),
    };
    let transfer = ResourceChange::Transfer { to, overwrite, how };
    let answer = context.write(transfer).await?;
    Ok(response::written(answer == Response::Created))
}
