//! From an app's voted response to the one that is sent. The app's writes have committed by
//! now, so whatever could refuse the response has been checked or reserved before.

use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use troika_operations::app::Ran;
use troika_wire::envelope::Headers;

use super::request::ADDRESS_HEADERS;
use crate::context::RequestContext;
use crate::problem::Problem;
use crate::reservation::Reservation;
use crate::response::{Response, value};

const NODE: HeaderName = HeaderName::from_static("troika-node");
/// These say how a body is framed or how it came, so an app could only make them wrong.
const OWN_HEADERS: [&str; 9] = [
    "cache-status",
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn respond(
    visit: &RequestContext,
    Ran { response: voted, read: (names_read, _), .. }: Ran,
    mut reservation: Reservation,
) -> Result<Response, Problem> {
    let status = StatusCode::from_u16(voted.status).map_err(|_| Problem::UNEXPECTED)?;
    // Only a request that had no effect can lack room here.
    reservation.cover(voted.body.len() as u64)?;
    let mut response = reservation.respond(status, voted.body);
    let headers = response.headers_mut();
    for (name, text) in voted.headers {
        if !OWN_HEADERS.contains(&name.as_str()) {
            let name = HeaderName::try_from(name).map_err(|_| Problem::UNEXPECTED)?;
            headers.append(name, value(text)?);
        }
    }
    // The same care for the caches beyond this one.
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    if visit.head.method.is_safe()
        && !names_read.is_empty()
        && let Ok(names) = value(vary(&names_read))
    {
        headers.append(header::VARY, names);
    }
    headers.insert(NODE, u16::from(visit.node.node.0).into());
    Ok(response)
}

/// Another cache never sees the headers that have the client's address.
fn vary(names_read: &[String]) -> String {
    match names_read.iter().any(|name| ADDRESS_HEADERS.contains(&name.as_str())) {
        true => Headers::ALL.into(),
        false => names_read.join(", "),
    }
}
