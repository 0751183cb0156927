//! The adapter for pages: GET, HEAD, PUT and DELETE.

mod chunked_upload;
mod compression;
pub mod content_type;
mod download;
pub mod listing;
mod ranges;
mod read_ahead;
mod upload;

use troika_operations::site::ResourceChange;

use crate::http::Result;

pub use self::chunked_upload::Uploads;
pub use self::compression::SharedGzipCache;
pub use self::download::{get, has_page};
pub use self::upload::put;
use crate::http::{HttpResponse, response};
use crate::request::RequestContext;

pub async fn delete(context: &RequestContext<'_>) -> Result<HttpResponse> {
    context.require_writer().await?;
    context.write(ResourceChange::Delete).await.map(|_| response::written(false))
}
