//! Converts an app's voted response to an HTTP response. The app's writes have already committed,
//! so anything that could fail here must have been checked or reserved earlier.

use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use troika_operations::app::AppRun;
use troika_wire::envelope::Headers;

use super::request::ADDRESS_HEADERS;
use crate::http::reservation::Reservation;
use crate::http::response::value;
use crate::http::{HttpResponse, Problem, Result, TRANSPORT_HEADERS};
use crate::request::RequestContext;

const NODE: HeaderName = HeaderName::from_static("troika-node");

pub fn respond(
    context: &RequestContext,
    AppRun { response: voted, headers_read: (names_read, _), .. }: AppRun,
    mut reservation: Reservation,
) -> Result<HttpResponse> {
    let status = StatusCode::from_u16(voted.status).map_err(|_| Problem::UNEXPECTED)?;
    // This can fail only for a request that had no effect.
    reservation.cover(voted.body.len() as u64)?;
    let mut response = reservation.respond(status, voted.body);
    let headers = response.headers_mut();
    for (name, text) in voted.headers {
        if !TRANSPORT_HEADERS.contains(&name.as_str()) {
            let name = HeaderName::try_from(name).map_err(|_| Problem::UNEXPECTED)?;
            headers.append(name, value(text)?);
        }
    }
    // Keep downstream caches from serving stale or wrongly shared responses.
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    if context.head.method.is_safe()
        && !names_read.is_empty()
        && let Ok(names) = value(vary(&names_read))
    {
        headers.append(header::VARY, names);
    }
    headers.insert(NODE, u16::from(context.node.members.me.0).into());
    Ok(response)
}

/// A downstream cache never sees the client address headers, so such a reply varies by everything.
fn vary(names_read: &[String]) -> String {
    match names_read.iter().any(|name| ADDRESS_HEADERS.contains(&name.as_str())) {
        true => Headers::ALL.into(),
        false => names_read.join(", "),
    }
}
