//! The conditional headers, and the validators that they are compared with.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hyper::header::{self, HeaderName};
use troika_operations::site::{Conditions, Etags};
use troika_wire::bundle::UnixMs;

use crate::context::RequestContext;
use crate::dav;
use crate::problem::Problem;

/// The compressed form has an entity tag of its own, but names the same version of the page.
pub const GZIP_SUFFIX: &str = "-gzip";
/// In the year 9000. No date format goes much further.
const LATEST_MS: UnixMs = 221_845_392_000_000;

pub fn of(visit: &RequestContext) -> Result<Conditions, Problem> {
    Ok(Conditions {
        if_match: etags(visit, header::IF_MATCH, false),
        if_none_match: etags(visit, header::IF_NONE_MATCH, true),
        unmodified_since_seconds: seconds(visit, header::IF_UNMODIFIED_SINCE),
        claims: visit
            .header("if")
            .map_or(Ok(Vec::new()), |text| dav::claims(text, &visit.target.path))?,
    })
}

/// A header with no valid date is ignored.
pub fn seconds(visit: &RequestContext, name: HeaderName) -> Option<u64> {
    let date = httpdate::parse_http_date(visit.header(name)?).ok()?;
    Some(date.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

pub fn time(milliseconds: UnixMs) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(milliseconds.min(LATEST_MS))
}

/// What is inside the quotes, as the site knows it.
pub fn opaque(etag: &str) -> Option<String> {
    let inner = etag.strip_prefix('"')?.strip_suffix('"')?;
    Some(inner.strip_suffix(GZIP_SUFFIX).unwrap_or(inner).to_owned())
}

/// No tag of ours has a comma, so one that a split breaks could not have matched.
fn etags(visit: &RequestContext, name: HeaderName, weak_ones_count: bool) -> Option<Etags> {
    let items = || visit.header_items(&name);
    items().next()?;
    if items().eq(["*"]) {
        return Some(Etags::Any);
    }
    let strong =
        items().map(|item| item.strip_prefix("W/").filter(|_| weak_ones_count).unwrap_or(item));
    Some(Etags::OneOf(strong.filter_map(opaque).collect()))
}
