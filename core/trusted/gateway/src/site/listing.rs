//! The entries of a folder, and the page that shows them.

use std::collections::HashSet;
use std::future::ready;
use std::rc::Rc;

use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::{StatusCode, header};
use troika_https::budget;
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::site::{Resource, SiteOperation, SiteTarget};
use troika_operations::{Operation, Response};
use troika_wire::Digest;
use troika_wire::envelope::Credential;

use crate::http::markup::escape;
use crate::http::path;
use crate::http::problem::Problem;
use crate::http::response::{self, HttpResponse};
use crate::node::Node;
use crate::request::{RequestContext, conditions};

/// About 10,000 entries. WebDAV lists any number.
const PAGE_BYTES_MAX: usize = 1024 * 1024;

/// Unordered. Each entry that stays in the folder during the listing appears exactly once.
type Entries = LocalBoxStream<'static, Result<(String, Resource), Problem>>;

pub fn entries(context: &RequestContext) -> Entries {
    entries_at(context.node.clone(), context.credential, context.target.clone())
}

pub fn entries_at(node: Rc<Node>, credential: Option<Credential>, target: SiteTarget) -> Entries {
    let first = SiteOperation::List { target, below: None };
    let groups = stream::try_unfold(Some(first), move |next| {
        let node = node.clone();
        async move {
            let Some(operation) = next else { return Ok(None) };
            let _permit = node.client.acquire_fetch_permit(CHUNK_BYTES).await?;
            let voted = node.client.order_once(credential, operation.into(), None).await;
            let Response::Listing(entries) = voted.answer? else {
                return Err(Problem::UNEXPECTED);
            };
            let next = match voted.next.and_then(|next| Operation::decode(next.operation())) {
                Some(Operation::Site(list)) => Some(list),
                _ => None,
            };
            Ok(Some((stream::iter(entries).map(Ok), next)))
        }
    });
    let mut seen = HashSet::new();
    groups
        .try_flatten()
        .try_filter(move |(name, _)| ready(seen.insert(Digest::of_bytes(name.as_bytes()))))
        .boxed_local()
}

pub async fn page(context: &RequestContext<'_>) -> Result<HttpResponse, Problem> {
    budget::check(PAGE_BYTES_MAX)?;
    let (mut entries, mut rows, mut bytes) = (entries(context), Vec::new(), 0);
    while bytes < PAGE_BYTES_MAX
        && let Some((name, resource)) = entries.try_next().await?
    {
        let row = row(&name, &resource);
        bytes += row.len();
        rows.push((resource.page().is_some(), name, row));
    }
    rows.sort();
    let rows: String = rows.into_iter().map(|(.., row)| row).collect();
    let note = if bytes < PAGE_BYTES_MAX {
        ""
    } else {
        "<p>This list stops at 1 MiB. WebDAV shows the whole folder.</p>"
    };
    let up = if context.target.path == "/" { "" } else { "<tr><td><a href=\"../\">../</a>\n" };
    let title = escape(&context.target.path);
    let html = format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
         <h1>{title}</h1>\n<table cellpadding=\"4\">\n{up}{rows}</table>\n{note}"
    );
    let response = response::streamed(StatusCode::OK, stream::iter([Ok(html.into())]));
    let response = response::with(response, header::CONTENT_TYPE, "text/html; charset=utf-8");
    Ok(response::with(response, header::CACHE_CONTROL, "private, no-cache"))
}

fn row(name: &str, resource: &Resource) -> String {
    let (slash, length) =
        resource.page().map_or(("/", String::new()), |page| ("", page.length.to_string()));
    let (link, name) = (path::escape(name), escape(name));
    let modified = httpdate::fmt_http_date(conditions::time(resource.modified));
    format!("<tr><td><a href=\"{link}{slash}\">{name}{slash}</a><td>{length}<td>{modified}\n")
}
