//! WebDAV, classes 1 and 2 (RFC 4918). It reads the headers here, and the replicas the XML.

use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName};
use troika_operations::site::{
    Depth, Document, DocumentKind, DocumentRequest, ResourceChange, SiteOperation, TransferKind,
};
use troika_operations::{Response, ServiceError};

use crate::http::response::{self, METHODS, NOT_ALLOWED};
use crate::http::{HttpResponse, Problem, Result, host_name, path};
use crate::request::{RequestContext, body, conditions};
use crate::site::listing;

const BODY_KIB_MAX: usize = 64;
const LOCK_SECONDS_MAX: u32 = 3600;

pub fn options() -> HttpResponse {
    let response = response::with(response::whole(StatusCode::OK, ""), header::ALLOW, METHODS);
    let response = response::with(response, HeaderName::from_static("dav"), "1, 2");
    response::with(response, HeaderName::from_static("ms-author-via"), "DAV")
}

pub async fn route(context: &RequestContext<'_>, body: &mut Incoming) -> Result<HttpResponse> {
    let method = context.head.method.as_str();
    if !METHODS.split(", ").any(|known| known == method) {
        return Err(NOT_ALLOWED);
    }
    if method == "PROPFIND" {
        return find(context, body).await;
    }
    context.require_writer().await?;
    match (method, depth(context)?) {
        ("MKCOL", _) => make_folder(context, body).await,
        ("MOVE", Depth::Infinity) => transfer(context, TransferKind::Move).await,
        ("COPY", Depth::Infinity) => transfer(context, TransferKind::Copy).await,
        ("COPY", Depth::Zero) => transfer(context, TransferKind::CopyWithoutEntries).await,
        ("PROPPATCH", _) => patch(context, body).await,
        ("LOCK", depth @ (Depth::Zero | Depth::Infinity)) => {
            lock(context, depth == Depth::Infinity, body).await
        }
        ("UNLOCK", _) => unlock(context).await,
        _ => Err(Problem::bad_request("This method does not take that Depth.")),
    }
}

fn depth(context: &RequestContext) -> Result<Depth> {
    match context.header("depth") {
        Some("0") => Ok(Depth::Zero),
        Some("1") => Ok(Depth::One),
        Some(other) if !other.eq_ignore_ascii_case("infinity") => {
            Err(Problem::bad_request("Depth is 0, 1 or infinity."))
        }
        _ => Ok(Depth::Infinity),
    }
}

async fn find(context: &RequestContext<'_>, body: &mut Incoming) -> Result<HttpResponse> {
    context.require_token()?;
    // The cache can answer this, and it keeps unauthorized bodies out of ordering.
    context.read(SiteOperation::Describe(context.target.clone())).await?;
    let request = read_request(context, body, DocumentKind::PropFind(depth(context)?)).await?;
    if request.kind == DocumentKind::PropFind(Depth::Zero) {
        return whole(context.read(SiteOperation::Render(Box::new(request))).await?);
    }
    let (Document { status, head, tail, .. }, rows) = listing::document(context, request).await?;
    let all =
        stream::iter([Ok(head)]).chain(rows.map_ok(|(_, row)| row)).chain(stream::iter([Ok(tail)]));
    typed(status, response::streamed(StatusCode::OK, all.map_ok(Into::into)))
}

async fn patch(context: &RequestContext<'_>, body: &mut Incoming) -> Result<HttpResponse> {
    let request = read_request(context, body, DocumentKind::PropPatch).await?;
    let key = context.site_idempotency_key(&(&request.conditions, &request.body)).await?;
    whole(context.order(SiteOperation::Render(Box::new(request)), key).await?)
}

async fn lock(
    context: &RequestContext<'_>,
    is_deep: bool,
    body: &mut Incoming,
) -> Result<HttpResponse> {
    let asked = context.header("timeout").and_then(|timeouts| {
        timeouts.split(',').next()?.trim().strip_prefix("Second-")?.parse().ok()
    });
    let seconds = asked.unwrap_or(LOCK_SECONDS_MAX).clamp(1, LOCK_SECONDS_MAX);
    let random = troika_platform::random().map_err(|_| Problem::UNEXPECTED)?;
    let request =
        read_request(context, body, DocumentKind::Lock { is_deep, seconds, random }).await?;
    // No idempotency key: a retry has a different lock token, so it would not match the first attempt.
    whole(context.order(SiteOperation::Render(Box::new(request)), None).await?)
}

async fn unlock(context: &RequestContext<'_>) -> Result<HttpResponse> {
    let token =
        context.header("lock-token").ok_or(Problem::bad_request("UNLOCK needs a Lock-Token."))?;
    let token = token.trim_matches(['<', '>']).to_owned();
    context.write(ResourceChange::Unlock { token }).await.map(|_| response::written(false))
}

async fn read_request(
    context: &RequestContext<'_>,
    body: &mut Incoming,
    kind: DocumentKind,
) -> Result<DocumentRequest> {
    let body = body::read_all(context, body, BODY_KIB_MAX).await?;
    let is_read = matches!(kind, DocumentKind::PropFind(_));
    let conditions = if is_read { Default::default() } else { conditions::parse(context)? };
    Ok(DocumentRequest { target: context.target.clone(), conditions, kind, body, after: None })
}

fn whole(answer: Response) -> Result<HttpResponse> {
    let Response::Document(document) = answer else { return Err(Problem::UNEXPECTED) };
    let Document { status, new_lock_token, head, tail, .. } = *document;
    let mut response = response::whole(StatusCode::OK, head + &tail);
    if let Some(token) = new_lock_token {
        response.headers_mut().insert("lock-token", response::value(format!("<{token}>"))?);
    }
    typed(status, response)
}

fn typed(status: u16, mut response: HttpResponse) -> Result<HttpResponse> {
    *response.status_mut() = status.try_into().map_err(|_| Problem::UNEXPECTED)?;
    Ok(response::with(response, header::CONTENT_TYPE, "application/xml; charset=utf-8"))
}

async fn make_folder(context: &RequestContext<'_>, body: &mut Incoming) -> Result<HttpResponse> {
    if !body::read_all(context, body, BODY_KIB_MAX).await?.is_empty() {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "MKCOL takes no body."));
    }
    context.write(ResourceChange::MakeFolder).await.map(|_| response::written(true))
}

async fn transfer(context: &RequestContext<'_>, how: TransferKind) -> Result<HttpResponse> {
    let destination = context.header("destination").and_then(path::parse_url);
    let destination =
        destination.ok_or(Problem::bad_request("This needs a URL in Destination."))?;
    if destination.host().is_some_and(|host| host_name(host) != context.target.host) {
        let why = "The destination must be on the same host.";
        return Err(Problem::new(StatusCode::BAD_GATEWAY, why));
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
    let answer = context.write(ResourceChange::Transfer { to, overwrite, how }).await?;
    Ok(response::written(answer == Response::Created))
}
