//! Drafts, publishing, rolling back, and a release's rules.

use hyper::StatusCode;
use hyper::header::{HeaderName, HeaderValue};
use troika_api::site::{NewDraft, PageDigest};
use troika_wire::codec::encode;
use troika_wire::site::{Answer, KEPT_PAGES_MAX, Operation, RULES_BYTES_MAX, Rules, Step};

use crate::path;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::visit::Visit;

/// These say how a body is framed or which version it is, so a rule could only make them wrong.
const OWN_HEADERS: [&str; 16] = [
    "accept-ranges",
    "cache-status",
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "date",
    "etag",
    "keep-alive",
    "last-modified",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-content-type-options",
];

pub async fn take_step(visit: &Visit<'_>, step: Step) -> Result<Response, Problem> {
    let once = visit.once(&step)?;
    match visit.order(&Operation::Release(visit.target.clone(), step), once).await? {
        Answer::Site(summary) => response::json(StatusCode::OK, &summary),
        Answer::Draft(draft) => response::json(StatusCode::CREATED, &NewDraft { draft }),
        Answer::Missing(paths) => response::json(StatusCode::OK, &paths),
        _ => Ok(response::written(false)),
    }
}

pub fn keep(pages: Vec<PageDigest>) -> Result<Step, Problem> {
    if pages.len() > KEPT_PAGES_MAX {
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "One request can keep at most 256 pages.",
        ));
    }
    let pages = pages.into_iter().map(|page| Ok((path::check(&page.path)?, page.sha256)));
    Ok(Step::Keep(pages.collect::<Result<_, Problem>>()?))
}

pub fn set_rules(mut rules: Rules) -> Result<Step, Problem> {
    let Rules { not_found, fallback, private, listed, headers } = &mut rules;
    for name in not_found.iter_mut().chain(fallback).chain(private).chain(listed) {
        *name = path::check(name)
            .map_err(|Problem(_, why)| Problem::bad_request(format!("{name:?}: {why}")))?;
        // Taken literally, it would leave open what its author meant to close.
        if name.contains('*') {
            return Err(Problem::bad_request(format!(
                "{name:?}: only a rule for headers takes a *."
            )));
        }
    }
    for (pattern, headers) in &*headers {
        if !pattern.starts_with(['/', '*']) || pattern.matches('*').count() > 1 {
            return Err(Problem::bad_request(format!(
                "{pattern:?}: a pattern begins with / or *, and has at most one *."
            )));
        }
        for (name, value) in headers {
            let is_free =
                HeaderName::try_from(name).is_ok_and(|name| !OWN_HEADERS.contains(&name.as_str()));
            if !is_free || HeaderValue::try_from(value).is_err() {
                return Err(Problem::bad_request(format!(
                    "A rule cannot set the header {name:?} to {value:?}."
                )));
            }
        }
    }
    if encode(&rules).len() > RULES_BYTES_MAX {
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "The rules can have at most 64 KiB.",
        ));
    }
    Ok(Step::SetRules(rules))
}
