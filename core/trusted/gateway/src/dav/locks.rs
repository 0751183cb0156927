//! LOCK and UNLOCK.

use hyper::StatusCode;
use hyper::body::Incoming;
use troika_operations::Response;
use troika_operations::site::{Lock, ResourceChange, SiteOperation};

use super::xml::{self, Element};
use crate::http::markup::escape;
use crate::http::path;
use crate::http::problem::Problem;
use crate::http::response::{self, HttpResponse};
use crate::request::RequestContext;

const SECONDS_MAX: u32 = 3600;
const OWNER_BYTES_MAX: usize = 4096;
pub const SUPPORTED: &str = "<D:lockentry><D:lockscope><D:exclusive/></D:lockscope><D:locktype><D:write/></D:locktype></D:lockentry>\
    <D:lockentry><D:lockscope><D:shared/></D:lockscope><D:locktype><D:write/></D:locktype></D:lockentry>";

pub async fn lock(
    context: &RequestContext<'_>,
    is_deep: bool,
    body: &mut Incoming,
) -> Result<HttpResponse, Problem> {
    let asked = context.header("timeout").and_then(|timeouts| {
        timeouts.split(',').next()?.trim().strip_prefix("Second-")?.parse().ok()
    });
    let seconds = asked.unwrap_or(SECONDS_MAX).clamp(1, SECONDS_MAX);
    let info = xml::read(context, body, "lockinfo").await?;
    let change = match &info {
        Some(info) => ResourceChange::Lock(new_lock(info, &context.target.path, is_deep, seconds)?),
        None => ResourceChange::Refresh { seconds },
    };
    // No idempotency key: a retry has a different lock token, so it would not match the first
    // attempt.
    let Response::Locked { lock, made_page } =
        context.order(SiteOperation::Write(context.new_write(change)?), None).await?
    else {
        return Err(Problem::UNEXPECTED);
    };
    let status = if made_page { StatusCode::CREATED } else { StatusCode::OK };
    let mut response = xml::document(
        status,
        "prop",
        &format!("<D:lockdiscovery>{}</D:lockdiscovery>", describe(&lock)),
    );
    if info.is_some() {
        response.headers_mut().insert("lock-token", response::value(format!("<{}>", lock.token))?);
    }
    Ok(response)
}

pub async fn unlock(context: &RequestContext<'_>) -> Result<HttpResponse, Problem> {
    let token =
        context.header("lock-token").ok_or(Problem::bad_request("UNLOCK needs a Lock-Token."))?;
    let token = token.trim_matches(['<', '>']).to_owned();
    context.write(ResourceChange::Unlock { token }).await.map(|_| response::written(false))
}

pub fn describe(Lock { token, path, is_exclusive, is_deep, owner_xml, seconds }: &Lock) -> String {
    let (scope, depth) = (
        if *is_exclusive { "exclusive" } else { "shared" },
        if *is_deep { "infinity" } else { "0" },
    );
    let (token, root) = (escape(token), path::escape(if path.is_empty() { "/" } else { path }));
    format!(
        "<D:activelock><D:locktype><D:write/></D:locktype><D:lockscope><D:{scope}/></D:lockscope>\
         <D:depth>{depth}</D:depth>{owner_xml}<D:timeout>Second-{seconds}</D:timeout>\
         <D:locktoken><D:href>{token}</D:href></D:locktoken><D:lockroot><D:href>{root}</D:href></D:lockroot>\
         </D:activelock>"
    )
}

fn new_lock(info: &Element, path: &str, is_deep: bool, seconds: u32) -> Result<Lock, Problem> {
    let owner_xml = info.child("owner").map(Element::to_xml).unwrap_or_default();
    if owner_xml.len() > OWNER_BYTES_MAX {
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "A lock's owner can have at most 4 KiB.",
        ));
    }
    let random = troika_platform::random().map_err(|_| Problem::UNEXPECTED)?;
    Ok(Lock {
        token: uuid::Builder::from_random_bytes(random).into_uuid().urn().to_string(),
        path: path.trim_end_matches('/').to_owned(),
        is_exclusive: info.child("lockscope").and_then(|scope| scope.child("shared")).is_none(),
        is_deep,
        owner_xml,
        seconds,
    })
}
