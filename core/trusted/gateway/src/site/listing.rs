//! Fetches what takes several replies: a folder's entries, or a document with a row for each.

use std::future::ready;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::{StatusCode, header};
use troika_https::budget;
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::site::{
    Document, DocumentKind, DocumentRequest, Resource, SiteOperation, SiteTarget,
};
use troika_operations::{Operation, Response};

use crate::http::{HttpResponse, Problem, Result, response};
use crate::node::Caller;
use crate::request::RequestContext;

/// About 10,000 entries. WebDAV lists any number.
const PAGE_BYTES_MAX: usize = 1024 * 1024;
const STOPPED: &str = "<p>This list stops at 1 MiB. WebDAV shows the whole folder.</p>";

type Keyed<T> = Vec<(String, T)>;
type Items<T> = LocalBoxStream<'static, Result<T>>;

/// In the order of their names. Each entry that stays in the folder during the listing appears exactly once.
pub fn entries(caller: Caller, target: SiteTarget) -> Items<(String, Resource)> {
    let responses = responses(caller, SiteOperation::List { target, after: None });
    flatten(
        responses,
        |response| if let Response::Listing(entries) = response { Some(entries) } else { None },
    )
}

/// The document without its rows, and then all of those.
pub async fn document(
    context: &RequestContext<'_>,
    request: DocumentRequest,
) -> Result<(Document, Items<(String, String)>)> {
    let first = SiteOperation::Render(Box::new(request));
    let mut responses = responses(context.caller.clone(), first);
    let Some(Response::Document(mut document)) = responses.try_next().await? else {
        return Err(Problem::UNEXPECTED);
    };
    let first = Document { rows: std::mem::take(&mut document.rows), ..Document::default() };
    let responses =
        stream::iter([Ok(Response::Document(Box::new(first)))]).chain(responses).boxed_local();
    let rows = flatten(responses, |response| {
        if let Response::Document(part) = response { Some(part.rows) } else { None }
    });
    Ok((*document, rows))
}

pub async fn page(context: &RequestContext<'_>) -> Result<HttpResponse> {
    budget::check(PAGE_BYTES_MAX)?;
    let (target, conditions, body, after) =
        (context.target.clone(), Default::default(), Bytes::new(), None);
    let request = DocumentRequest { target, conditions, kind: DocumentKind::Index, body, after };
    let (Document { head, tail, .. }, mut all) = document(context, request).await?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES_MAX
        && let Some((key, row)) = all.try_next().await?
    {
        bytes += row.len();
        rows.push((key, row));
    }
    rows.sort();
    let rows: String = rows.into_iter().map(|(_, row)| row).collect();
    let note = if bytes < PAGE_BYTES_MAX { "" } else { STOPPED };
    let html = [&head, &rows, &tail, note].concat();
    let response = response::streamed(StatusCode::OK, stream::iter([Ok(html.into())]));
    let response = response::with(response, header::CONTENT_TYPE, "text/html; charset=utf-8");
    Ok(response::with(response, header::CACHE_CONTROL, "private, no-cache"))
}

/// The responses to `first` and to each of its continuations.
fn responses(caller: Caller, first: SiteOperation) -> Items<Response> {
    let fetch = move |next: Option<SiteOperation>| {
        let Caller { node, credential } = caller.clone();
        async move {
            let Some(operation) = next else { return Ok(None) };
            let _permit = node.client.acquire_fetch_permit(CHUNK_BYTES).await?;
            let voted = node.client.order_with_key(credential, operation.into(), None).await;
            Ok(Some(match voted.next.and_then(|next| Operation::decode(next.operation())) {
                Some(Operation::Site(next)) => (voted.answer?, Some(next)),
                _ => (voted.answer?, None),
            }))
        }
    };
    stream::try_unfold(Some(first), fetch).boxed_local()
}

fn flatten<T: 'static>(
    responses: Items<Response>,
    items: fn(Response) -> Option<Keyed<T>>,
) -> Items<(String, T)> {
    responses
        .and_then(move |response| ready(items(response).ok_or(Problem::UNEXPECTED)))
        .map_ok(|items| stream::iter(items).map(Ok))
        .try_flatten()
        .boxed_local()
}
