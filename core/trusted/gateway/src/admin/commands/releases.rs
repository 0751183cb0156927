//! Validates a client's input for a release: its site, its unchanged pages and its rules.

use hyper::header::{HeaderName, HeaderValue};
use troika_api::site::PageDigest;
use troika_operations::site::{
    FolderId, KEPT_PAGES_MAX, KeptPage, RULES_BYTES_MAX, ReleaseStep, Rules, SiteTarget,
};
use troika_wire::codec::encode;

use crate::http::{Problem, Result, TRANSPORT_HEADERS, host_name, path, require};

const HOST_BYTES_MAX: usize = 253;
/// Troxy sets these for each page, so a rule may not.
const PAGE_HEADERS: &str =
    "accept-ranges content-encoding content-range date etag last-modified x-content-type-options";

pub fn root(host: &str, draft: Option<FolderId>) -> Result<SiteTarget> {
    require(host.len() <= HOST_BYTES_MAX, "A host's name can have at most 253 bytes.")?;
    Ok(SiteTarget { host: host_name(host), draft, path: "/".into() })
}

/// Also returns the text for the audit log.
pub fn folders_to_open(given: &[String]) -> Result<(Vec<String>, String)> {
    let folders: Vec<_> =
        given.iter().map(|folder| check_path(folder)).collect::<Result<_, _>>()?;
    let words = match &folders[..] {
        [] => String::new(),
        folders => format!(", making {} public", folders.join(", ")),
    };
    Ok((folders, words))
}

pub fn keep(pages: Vec<PageDigest>) -> Result<ReleaseStep> {
    if pages.len() > KEPT_PAGES_MAX {
        return Err(Problem::too_large("One request can keep at most 256 pages."));
    }
    let kept =
        |page: PageDigest| Ok(KeptPage { path: path::check(&page.path)?, digest: page.sha256 });
    Ok(ReleaseStep::Keep(pages.into_iter().map(kept).collect::<Result<_>>()?))
}

/// An error begins with the offending text, in quotes, so that a client can find its line.
pub fn check_rules(rules: Rules) -> Result<Rules> {
    let mut rules = rules.into_nfc();
    let Rules { not_found, fallback, private, listed, headers, client_certificate } = &mut rules;
    let folders = private.iter_mut().chain(listed).chain(client_certificate);
    for name in not_found.iter_mut().chain(fallback).chain(folders) {
        *name = check_path(name)?;
        // A `*` would be taken literally, leaving public what the author meant to make private.
        if name.contains('*') {
            return Err(invalid(name, "only a rule for headers takes a *."));
        }
    }
    for (pattern, headers) in &*headers {
        if !pattern.starts_with(['/', '*']) || pattern.matches('*').count() > 1 {
            return Err(invalid(pattern, "a pattern begins with / or *, and has at most one *."));
        }
        for (name, value) in headers {
            Rules::check_header_name(name).map_err(Problem::bad_request)?;
            let mut reserved = PAGE_HEADERS.split(' ').chain(TRANSPORT_HEADERS);
            let is_free = HeaderName::try_from(name).is_ok_and(|it| reserved.all(|one| it != one));
            if !is_free || HeaderValue::try_from(value).is_err() {
                return Err(invalid(name, &format!("a rule cannot set that header to {value:?}.")));
            }
        }
    }
    if encode(&rules).len() > RULES_BYTES_MAX {
        return Err(Problem::too_large("The rules can have at most 64 KiB."));
    }
    Ok(rules)
}

fn check_path(name: &str) -> Result<String> {
    path::check(name).map_err(|Problem(_, why)| invalid(name, &why))
}

fn invalid(text: &str, why: &str) -> Problem {
    Problem::bad_request(format!("{text:?}: {why}"))
}
