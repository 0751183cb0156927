//! Pages that are uploaded in chunks, by commands. A host can repeat or withhold any command, so a
//! page is stored only if its chunks match the digest that came with the last one.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::future::try_join_all;
use troika_api::PageChunk;
use troika_operations::blobs::{BlobPurpose, CHUNK_BYTES};
use troika_operations::site::{Content, ResourceChange, SiteOperation, SiteTarget, SiteWrite};
use troika_wire::StreamDigest;

use crate::http::{Problem, Result, path, require};
use crate::node::Caller;
use crate::node::staged::StagedBlob;
use crate::site::content_type;

const CHUNKS_MAX: usize = 256;

const UNFINISHED_MAX: usize = 32;

#[derive(Default)]
pub struct Uploads(RefCell<VecDeque<Upload>>);

struct Upload {
    target: SiteTarget,
    content_type: String,
    length: u64,
    digest: StreamDigest,
    staged: StagedBlob,
}

impl Uploads {
    pub async fn add_chunks(
        &self,
        caller: &Caller,
        draft: SiteTarget,
        chunks: Vec<PageChunk>,
    ) -> Result<()> {
        require(chunks.len() <= CHUNKS_MAX, "One command takes at most 256 pieces.")?;
        let is_whole = |chunk: &PageChunk| chunk.offset == 0 && chunk.sha256.is_some();
        let (whole, partial): (Vec<_>, Vec<_>) = chunks.into_iter().partition(is_whole);
        try_join_all(whole.into_iter().map(|chunk| self.add(caller, &draft, chunk))).await?;
        for chunk in partial {
            self.add(caller, &draft, chunk).await?;
        }
        Ok(())
    }

    async fn add(&self, caller: &Caller, draft: &SiteTarget, chunk: PageChunk) -> Result<()> {
        let PageChunk { path, offset, bytes, sha256 } = chunk;
        let target = SiteTarget { path: page_name(&path)?, ..draft.clone() };
        let chunk = Bytes::from(bytes.0);
        let fits = chunk.len() == CHUNK_BYTES || (chunk.len() < CHUNK_BYTES && sha256.is_some());
        require(fits, "A piece has 256 KiB, or less if it is the last.")?;
        let mut upload = match self.take_unfinished(&target) {
            earlier if offset > 0 => {
                let lost = Problem::bad_request("That piece is not the next. Send the page again.");
                earlier.filter(|upload| upload.length == offset).ok_or(lost)?
            }
            _ => {
                let content_type = content_type::choose(None, &target.path, &chunk)?;
                let staged = StagedBlob::new(caller, BlobPurpose::Page);
                Upload { target, content_type, length: 0, digest: StreamDigest::default(), staged }
            }
        };
        upload.length += chunk.len() as u64;
        upload.digest.add(&chunk);

        let Some(digest) = sha256 else {
            upload.staged.append(chunk).await?;
            let mut unfinished = self.0.borrow_mut();
            unfinished.retain(|one| one.target != upload.target);
            unfinished.push_front(upload);
            unfinished.truncate(UNFINISHED_MAX);
            return Ok(());
        };
        let Upload { target, content_type, digest: received, mut staged, .. } = upload;
        if received.finish() != digest {
            return Err(Problem::bad_request(format!("{path:?} has changed while it was sent.")));
        }
        let _permit = caller.node.client.acquire_chunk_permit(chunk.len()).await;
        let content = Content { content_type, digest, blob: staged.blob, tail: chunk };
        let write = SiteWrite::unconditional(target, ResourceChange::Put(content));
        caller.order(SiteOperation::Write(write)).await.map(|_| staged.blob = None)
    }

    fn take_unfinished(&self, target: &SiteTarget) -> Option<Upload> {
        let mut unfinished = self.0.borrow_mut();
        let index = unfinished.iter().position(|one| one.target == *target)?;
        unfinished.remove(index)
    }
}

fn page_name(given: &str) -> Result<String> {
    let refused = |why: &str| Problem::bad_request(format!("{given:.200}: {why}"));
    match path::check(given).map_err(|Problem(_, why)| refused(&why))? {
        name if path::is_reserved(&name) => Err(refused("/_troika is reserved.")),
        name if name.ends_with('/') => Err(refused("A page's name cannot end in a slash.")),
        name => Ok(name),
    }
}
