//! gzip. It is applied after the vote, so replicas need not agree on a compressor's output.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use hashlink::LinkedHashMap;
use hyper::header::ACCEPT_ENCODING;
use troika_https::budget::unmetered;
use troika_operations::site::Page;
use troika_wire::Digest;

use crate::http::response::ChunkStream;
use crate::http::{Problem, Result};
use crate::request::RequestContext;

const PAGE_BYTES: std::ops::RangeInclusive<u64> = 1024..=32 * 1024 * 1024;
const KEPT_BYTES_MAX: usize = 32 * 1024 * 1024;
const KEPT_PAGE_BYTES_MAX: usize = 1024 * 1024;
const ENTRY_OVERHEAD_BYTES: usize = 128;
const LEVEL: Compression = Compression::new(4);

/// Keyed by the page digest from a voted reply, so an entry cannot be stale.
#[derive(Default)]
pub struct GzipCache {
    by_digest: LinkedHashMap<Digest, Bytes>,
    bytes: usize,
}

impl GzipCache {
    pub fn get(&mut self, page: &Page) -> Option<Bytes> {
        self.by_digest.to_back(&page.digest).cloned()
    }

    pub fn add(&mut self, digest: Digest, body: &[u8]) {
        if unmetered(|| self.by_digest.insert(digest, Bytes::copy_from_slice(body))).is_none() {
            self.bytes += body.len() + ENTRY_OVERHEAD_BYTES;
        }
        while self.bytes > KEPT_BYTES_MAX
            && let Some((_, oldest)) = self.by_digest.pop_front()
        {
            self.bytes = self.bytes.saturating_sub(oldest.len() + ENTRY_OVERHEAD_BYTES);
        }
    }
}

pub fn is_compressible(page: &Page) -> bool {
    let essence = page.content_type.split(';').next().unwrap_or_default().trim();
    let endings = ["json", "xml", "javascript", "/wasm", "/ttf", "/otf"];
    let is_text = endings.iter().any(|end| essence.ends_with(end));
    PAGE_BYTES.contains(&page.length) && (is_text || essence.starts_with("text/"))
}

pub fn is_accepted(context: &RequestContext) -> bool {
    let weight = |wanted: &str| {
        context.header_items(&ACCEPT_ENCODING).find_map(|coding| {
            let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
            let weight =
                weight.split_once('=').and_then(|(_, number)| number.trim().parse::<f32>().ok());
            weight.filter(|_| name.trim().eq_ignore_ascii_case(wanted))
        })
    };
    weight("gzip").or_else(|| weight("*")).is_some_and(|weight| weight > 0.0)
}

pub type SharedGzipCache = Rc<RefCell<GzipCache>>;

pub fn gzip(cache: &SharedGzipCache, digest: Digest, body: &[u8]) -> Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), LEVEL);
    let compressed =
        encoder.write_all(body).and_then(|()| encoder.finish()).map_err(|_| Problem::UNEXPECTED)?;
    cache.borrow_mut().add(digest, &compressed);
    Ok(compressed.into())
}

pub fn gzip_stream(cache: SharedGzipCache, digest: Digest, plain: ChunkStream) -> ChunkStream {
    let encoder = GzEncoder::new(Vec::new(), LEVEL);
    let state = GzipStream { cache, digest, plain, encoder, kept: Some(Vec::new()) };
    let step = async |state: Option<GzipStream>| match state {
        Some(state) => state.compress_next().await.map(Some),
        None => Ok(None),
    };
    stream::try_unfold(Some(state), step).boxed_local()
}

struct GzipStream {
    cache: SharedGzipCache,
    digest: Digest,
    plain: ChunkStream,
    encoder: GzEncoder<Vec<u8>>,
    /// All output so far, as long as it is small enough to cache.
    kept: Option<Vec<u8>>,
}

impl GzipStream {
    /// Also returns `self`, unless the stream has ended.
    async fn compress_next(mut self) -> Result<(Bytes, Option<Self>)> {
        let chunk = self.plain.try_next().await?;
        let encoded = match &chunk {
            Some(chunk) => self.encoder.write_all(chunk),
            None => self.encoder.try_finish(),
        };
        encoded.map_err(|_| Problem::UNEXPECTED)?;
        let output = Bytes::from(std::mem::take(self.encoder.get_mut()));
        self.kept.take_if(|kept| kept.len() + output.len() > KEPT_PAGE_BYTES_MAX);
        self.kept.iter_mut().for_each(|kept| kept.extend_from_slice(&output));
        if let Some(all) = self.kept.as_ref().filter(|_| chunk.is_none()) {
            self.cache.borrow_mut().add(self.digest, all);
        }
        Ok((output, chunk.map(|_| self)))
    }
}
