//! Renders a folder's index page and WebDAV's XML, and parses the XML of requests.

mod locks;
mod markup;
mod properties;
mod xml;

use troika_operations::site::{
    Document, DocumentKind, DocumentRequest, Resource, ResourceChange, SiteOperation, SiteWrite,
    escape_path, system_time,
};
use troika_operations::{Operation, Response};
use troika_wire::envelope::{Continuation, Reply};

use self::markup::escape;
use super::reading::OpenFolder;
use super::{Scope, writing};
use crate::Result;
use crate::auth::Requester;
use crate::storage::WriteBatch;

/// A reply ends with the row that passes this.
const ROWS_BYTES: usize = 256 * 1024;
const ENTRIES_PER_REPLY_MAX: u32 = 256;

/// A document, and the `below` of its continuation if it has one.
type Part = Result<(Document, Option<u32>)>;

pub fn render(
    batch: &mut WriteBatch,
    caller: Requester,
    request: DocumentRequest,
) -> Result<Reply> {
    let (document, below) = match request.kind {
        DocumentKind::Index => index(batch, caller, &request)?,
        DocumentKind::PropFind(depth) => properties::find(batch, caller, &request, depth)?,
        DocumentKind::PropPatch => (properties::patch(batch, caller, &request)?, None),
        DocumentKind::Lock { is_deep, seconds, random } => {
            (locks::lock(batch, caller, &request, is_deep, seconds, random)?, None)
        }
    };
    let next = below.map(|_| SiteOperation::Render(Box::new(DocumentRequest { below, ..request })));
    let continuation = next.map(|next| Continuation::AtOnce(Operation::Site(next).encode()));
    Ok(Reply { continuation, ..Response::Document(Box::new(document)).into_reply() })
}

fn index(batch: &mut WriteBatch, caller: Requester, request: &DocumentRequest) -> Part {
    let up = if request.target.path == "/" { "" } else { "<tr><td><a href=\"../\">../</a>\n" };
    let title = escape(&request.target.path);
    let head = format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
         <h1>{title}</h1>\n<table cellpadding=\"4\">\n{up}"
    );
    let document = Document { status: 200, head, tail: "</table>\n".into(), ..Document::default() };
    with_rows(batch, caller, request, document, |name, resource| Ok(index_row(name, resource)))
}

fn index_row(name: &str, resource: &Resource) -> String {
    let (slash, length) =
        resource.page().map_or(("/", String::new()), |page| ("", page.length.to_string()));
    let (link, name) = (escape_path(name), escape(name));
    let modified = httpdate::fmt_http_date(system_time(resource.modified));
    format!("<tr><td><a href=\"{link}{slash}\">{name}{slash}</a><td>{length}<td>{modified}\n")
}

/// It records no dependency on the rows, so Troxy must order the request and not cache its reply.
fn with_rows(
    batch: &mut WriteBatch,
    caller: Requester,
    request: &DocumentRequest,
    mut document: Document,
    row: impl Fn(&str, &Resource) -> Result<String>,
) -> Part {
    let scope = Scope::resolve(batch, caller, &request.target)?;
    let folder = OpenFolder::new(batch, &scope, &request.target.path)?;
    let (mut end, mut bytes) = (folder.len(batch).min(request.below.unwrap_or(u32::MAX)), 0);
    let last = end.saturating_sub(ENTRIES_PER_REPLY_MAX);
    while end > last && bytes < ROWS_BYTES {
        end -= 1;
        if let Some((name, resource)) = folder.entry_at(batch, end) {
            let text = row(&name, &resource)?;
            bytes += name.len() + text.len();
            // Folders sort before pages.
            document.rows.push((format!("{}{name}", u8::from(resource.page().is_some())), text));
        }
    }
    Ok((document, (end > 0).then_some(end)))
}

fn write(
    batch: &mut WriteBatch,
    caller: Requester,
    request: &DocumentRequest,
    change: ResourceChange,
) -> Result<Response> {
    let DocumentRequest { target, conditions, .. } = request.clone();
    writing::write(batch, caller, SiteWrite { target, conditions, change })
}
