//! The conditional headers, and the validators that they are compared with.

use std::time::UNIX_EPOCH;

use hyper::header::{self, HeaderName};
use troika_operations::site::{Conditions, Etags};

use super::if_header;
use crate::http::Result;
use crate::request::RequestContext;

/// The compressed form has its own entity tag, which identifies the same version of the page.
pub const GZIP_SUFFIX: &str = "-gzip";

pub fn parse(context: &RequestContext) -> Result<Conditions> {
    let lists = context.header("if").map(|text| if_header::parse(text, &context.target.path));
    Ok(Conditions {
        if_match: etags(context, header::IF_MATCH, false),
        if_none_match: etags(context, header::IF_NONE_MATCH, true),
        unmodified_since_seconds: seconds(context, header::IF_UNMODIFIED_SINCE),
        if_lists: lists.transpose()?.unwrap_or_default(),
    })
}

/// A header with no valid date is ignored.
pub fn seconds(context: &RequestContext, name: HeaderName) -> Option<u64> {
    let date = httpdate::parse_http_date(context.header(name)?).ok()?;
    Some(date.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

/// The entity tag without its quotes and gzip suffix, as the site stores it.
pub fn opaque(etag: &str) -> Option<String> {
    let inner = etag.strip_prefix('"')?.strip_suffix('"')?;
    Some(inner.strip_suffix(GZIP_SUFFIX).unwrap_or(inner).to_owned())
}

/// Troika's tags contain no comma, so a tag that is broken by splitting could not have matched.
fn etags(context: &RequestContext, name: HeaderName, weak_ones_count: bool) -> Option<Etags> {
    let items = || context.header_items(&name);
    items().next()?;
    if items().eq(["*"]) {
        return Some(Etags::Any);
    }
    let strong =
        items().map(|item| item.strip_prefix("W/").filter(|_| weak_ones_count).unwrap_or(item));
    Some(Etags::OneOf(strong.filter_map(opaque).collect()))
}
