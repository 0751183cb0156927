//! Range requests (RFC 9110 section 14).

use std::ops::Range;

use http_range::{HttpRange, HttpRangeParseError};
use hyper::{Method, header};
use troika_operations::site::Served;

use crate::conditions;
use crate::context::RequestContext;

const RANGES_MAX: usize = 16;

pub enum Wanted {
    Whole,
    Parts(Vec<Range<u64>>),
    Unsatisfiable,
}

/// A header that is malformed, or asks for more than the page has in all, is ignored.
pub fn wanted(visit: &RequestContext, served: &Served) -> Wanted {
    let length = served.page.length;
    let header =
        visit.header(header::RANGE).filter(|_| visit.head.method == Method::GET && length > 0);
    let Some(header) = header.filter(|_| is_same_version(visit, served)) else {
        return Wanted::Whole;
    };
    match HttpRange::parse(header, length) {
        Ok(ranges)
            if (1..=RANGES_MAX).contains(&ranges.len())
                && ranges.iter().map(|range| range.length).sum::<u64>() <= length =>
        {
            Wanted::Parts(
                ranges.iter().map(|range| range.start..range.start + range.length).collect(),
            )
        }
        Err(HttpRangeParseError::NoOverlap) => Wanted::Unsatisfiable,
        _ => Wanted::Whole,
    }
}

pub fn content_range(range: &Range<u64>, length: u64) -> String {
    format!("bytes {}-{}/{length}", range.start, range.end - 1)
}

fn is_same_version(visit: &RequestContext, served: &Served) -> bool {
    visit.header(header::IF_RANGE).is_none_or(|validator| {
        validator == format!("\"{}\"", served.page.etag())
            || conditions::seconds(visit, header::IF_RANGE) == Some(served.modified / 1000)
    })
}
