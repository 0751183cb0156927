//! Range requests (RFC 9110 section 14).

use std::ops::Range;

use http_range::{HttpRange, HttpRangeParseError};
use hyper::{Method, header};
use troika_operations::site::ServedPage;

use crate::request::{RequestContext, conditions};

const RANGES_MAX: usize = 16;

pub enum RequestedRanges {
    Whole,
    Parts(Vec<Range<u64>>),
    Unsatisfiable,
}

/// A header that is malformed, or asks for more than the page has in all, is ignored.
pub fn requested(context: &RequestContext, served: &ServedPage) -> RequestedRanges {
    let length = served.page.length;
    let header =
        context.header(header::RANGE).filter(|_| context.head.method == Method::GET && length > 0);
    let Some(header) = header.filter(|_| is_same_version(context, served)) else {
        return RequestedRanges::Whole;
    };
    match HttpRange::parse(header, length) {
        Ok(ranges)
            if (1..=RANGES_MAX).contains(&ranges.len())
                && ranges.iter().map(|range| range.length).sum::<u64>() <= length =>
        {
            let parts = ranges.iter().map(|range| range.start..range.start + range.length);
            RequestedRanges::Parts(parts.collect())
        }
        Err(HttpRangeParseError::NoOverlap) => RequestedRanges::Unsatisfiable,
        _ => RequestedRanges::Whole,
    }
}

pub fn content_range(range: &Range<u64>, length: u64) -> String {
    format!("bytes {}-{}/{length}", range.start, range.end - 1)
}

fn is_same_version(context: &RequestContext, served: &ServedPage) -> bool {
    context.header(header::IF_RANGE).is_none_or(|validator| {
        validator == format!("\"{}\"", served.page.etag())
            || conditions::seconds(context, header::IF_RANGE) == Some(served.modified / 1000)
    })
}
