//! Renders a folder's index page and WebDAV's XML, and parses the XML of requests.

mod locks;
mod properties;
mod xml;

use troika_operations::Response;
use troika_operations::site::{
    Document, DocumentKind, DocumentRequest, Resource, ResourceChange, SiteOperation, SiteWrite,
    escape_path, system_time,
};
use troika_wire::envelope::Reply;

use self::xml::escape;
use super::reading::ListableFolder;
use super::{Scope, continued, writing};
use crate::Result;
use crate::auth::Requester;
use crate::storage::WriteBatch;

/// A reply ends with the row that passes this.
const ROWS_BYTES: usize = 256 * 1024;

/// A document, and the `after` of its continuation if it has one.
type Part = Result<(Document, Option<String>)>;

struct Renderer<'a, 'batch, 'state> {
    batch: &'a mut WriteBatch<'batch, 'state>,
    caller: Requester,
    request: &'a DocumentRequest,
}

pub fn render(
    batch: &mut WriteBatch,
    caller: Requester,
    request: DocumentRequest,
) -> Result<Reply> {
    let renderer = Renderer { batch, caller, request: &request };
    let (document, after) = match request.kind {
        DocumentKind::Index => renderer.index()?,
        DocumentKind::PropFind(depth) => renderer.propfind(depth)?,
        DocumentKind::PropPatch => (renderer.proppatch()?, None),
        DocumentKind::Lock { is_deep, seconds, random } => {
            (renderer.lock(is_deep, seconds, random)?, None)
        }
    };
    let next = after
        .is_some()
        .then(|| SiteOperation::Render(Box::new(DocumentRequest { after, ..request })));
    Ok(continued(Response::Document(Box::new(document)), next))
}

impl Renderer<'_, '_, '_> {
    fn index(self) -> Part {
        let path = &self.request.target.path;
        let up = if path == "/" { "" } else { "<tr><td><a href=\"../\">../</a>\n" };
        let title = escape(path);
        let head = format!(
            "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
             <h1>{title}</h1>\n<table cellpadding=\"4\">\n{up}"
        );
        let document =
            Document { status: 200, head, tail: "</table>\n".into(), ..Document::default() };
        self.with_rows(document, |name, resource| Ok(index_row(name, resource)))
    }

    fn with_rows(
        self,
        mut document: Document,
        row: impl Fn(&str, &Resource) -> Result<String>,
    ) -> Part {
        let Self { batch, caller, request } = self;
        let scope = Scope::resolve(batch, caller, &request.target)?;
        let folder = ListableFolder::new(batch, scope)?;
        let mut bytes = 0;
        let next = folder.visit(batch, request.after.as_deref(), |name, resource| {
            let text = row(name, &resource)?;
            bytes += name.len() + text.len();
            // Folders sort before pages.
            let sort_key = format!("{}{name}", u8::from(resource.page().is_some()));
            document.rows.push((sort_key, text));
            Ok(bytes < ROWS_BYTES)
        })?;
        Ok((document, next))
    }

    fn write(self, change: ResourceChange) -> Result<Response> {
        let DocumentRequest { target, conditions, .. } = self.request.clone();
        writing::write(self.batch, self.caller, SiteWrite { target, conditions, change })
    }
}

fn index_row(name: &str, resource: &Resource) -> String {
    let (slash, length) =
        resource.page().map_or(("/", String::new()), |page| ("", page.length.to_string()));
    let (link, name) = (escape_path(name), escape(name));
    let modified = httpdate::fmt_http_date(system_time(resource.modified));
    format!("<tr><td><a href=\"{link}{slash}\">{name}{slash}</a><td>{length}<td>{modified}\n")
}
