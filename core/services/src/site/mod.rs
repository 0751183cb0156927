//! The site: pages by path, which anyone may read and the holder of the token may change.

mod ledger;
mod records;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use troika_execution::{Service, Transaction};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Reply, Request};
use troika_wire::site::{
    Answer, BlobId, CHUNK_BYTES, CONTENT_TYPE_BYTES_MAX, Operation, PAGE_BYTES_MAX, PATH_BYTES_MAX,
    Refusal, SITE_BYTES_MAX,
};

use self::ledger::Ledger;
use self::records::{Page, chunk_key, page_key};

const INDEX: &str = "index.html";

pub struct Site {
    writer: Credential,
    capacity_bytes: u64,
}

/// An answer, and the chunk that follows it.
type Answered = Result<(Answer, Option<(BlobId, u32)>), Refusal>;

impl Service for Site {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let (answer, next) = (self.answer(request, transaction))
            .unwrap_or_else(|refusal| (Answer::Refused(refusal), None));
        let continuation = next.map(|(blob, index)| {
            Continuation::AtOnce(encode(&Operation::GetChunk { blob, index }).into())
        });
        Reply { continuation, ..Reply::new(encode(&answer)) }
    }
}

impl Site {
    pub fn new(writer: Credential) -> Self {
        Self { writer, capacity_bytes: SITE_BYTES_MAX }
    }

    fn answer(&self, request: &Request, transaction: &mut Transaction) -> Answered {
        match decode(&request.operation).map_err(|_| Refusal::Malformed)? {
            Operation::Ping => Ok((Answer::Done, None)),
            Operation::Get { path, with_body } => get(&path, with_body, transaction),
            Operation::GetChunk { blob, index } => get_chunk(blob, index, transaction),
            _ if request.credential != Some(self.writer) => Err(Refusal::Unauthorized),
            Operation::Stage { blob, chunk } => self
                .change(transaction, |ledger, transaction| stage(blob, chunk, ledger, transaction)),
            Operation::Put { path, content_type, blob, tail } => self
                .change(transaction, |ledger, transaction| {
                    put(&path, content_type, blob, tail, ledger, transaction)
                }),
            Operation::Abandon { blob } => self.change(transaction, |ledger, transaction| {
                ledger.abandon(blob, transaction).map(|()| Answer::Done)
            }),
            Operation::Delete { path } => self.change(transaction, |ledger, transaction| {
                let page = Page::load(&path, transaction).ok_or(Refusal::NotFound)?;
                transaction.delete(page_key(&path));
                ledger.retire(&path, &page);
                Ok(Answer::Done)
            }),
        }
    }

    /// `apply` must refuse before it writes.
    fn change(
        &self,
        transaction: &mut Transaction,
        apply: impl FnOnce(&mut Ledger, &mut Transaction) -> Result<Answer, Refusal>,
    ) -> Answered {
        let mut ledger = Ledger::load(self.capacity_bytes, transaction);
        let answer = apply(&mut ledger, transaction)?;
        ledger.tidy_and_save(transaction);
        Ok((answer, None))
    }
}

fn get(path: &str, with_body: bool, transaction: &mut Transaction) -> Answered {
    let is_folder = path.ends_with('/');
    let name = if is_folder { format!("{path}{INDEX}") } else { path.to_owned() };
    let Some(Page { content_type, length, blob, inline }) = Page::load(&name, transaction) else {
        let has_index = !is_folder && Page::load(&format!("{path}/{INDEX}"), transaction).is_some();
        return if has_index { Ok((Answer::Folder, None)) } else { Err(Refusal::NotFound) };
    };
    let (first, next) = match blob {
        _ if !with_body => (Bytes::new(), None),
        None => (inline, None),
        Some(blob) => read_chunk(blob.id, 0, transaction)?,
    };
    Ok((Answer::Page { content_type, length, first }, next))
}

fn get_chunk(blob: BlobId, index: u32, transaction: &mut Transaction) -> Answered {
    read_chunk(blob, index, transaction).map(|(chunk, next)| (Answer::Chunk(chunk), next))
}

fn read_chunk(
    blob: BlobId,
    index: u32,
    transaction: &mut Transaction,
) -> Result<(Bytes, Option<(BlobId, u32)>), Refusal> {
    let chunk = transaction.get(chunk_key(blob, index)).ok_or(Refusal::Expired)?;
    let has_next = transaction.get(chunk_key(blob, index + 1)).is_some();
    Ok((chunk, has_next.then_some((blob, index + 1))))
}

fn stage(
    blob: Option<BlobId>,
    chunk: Bytes,
    ledger: &mut Ledger,
    transaction: &mut Transaction,
) -> Result<Answer, Refusal> {
    let mut upload = ledger.take_upload(blob)?;
    check_size(upload.bytes, &chunk)?;
    upload.append(chunk, transaction);
    ledger.keep_upload(upload);
    Ok(Answer::Staged(upload.id))
}

fn put(
    path: &str,
    content_type: String,
    blob: Option<BlobId>,
    tail: Bytes,
    ledger: &mut Ledger,
    transaction: &mut Transaction,
) -> Result<Answer, Refusal> {
    let is_page = path.starts_with('/') && !path.ends_with('/') && path.len() <= PATH_BYTES_MAX;
    if !is_page || content_type.len() > CONTENT_TYPE_BYTES_MAX {
        return Err(Refusal::Malformed);
    }
    let blob = blob.map(|id| ledger.take_upload(Some(id))).transpose()?;
    let staged = blob.map_or(0, |blob| blob.bytes);
    check_size(staged, &tail)?;
    let mut page = Page { content_type, length: staged + tail.len() as u64, blob, inline: tail };

    let old = Page::load(path, transaction);
    if let Some(old) = &old {
        ledger.retire(path, old);
    }
    ledger.admit(path, &page)?;
    if let Some(blob) = &mut page.blob
        && !page.inline.is_empty()
    {
        blob.append(std::mem::take(&mut page.inline), transaction);
    }
    transaction.put(page_key(path), encode(&page).into());
    Ok(if old.is_some() { Answer::Done } else { Answer::Created })
}

fn check_size(staged_bytes: u64, chunk: &Bytes) -> Result<(), Refusal> {
    if chunk.len() > CHUNK_BYTES {
        Err(Refusal::Malformed)
    } else if staged_bytes + chunk.len() as u64 > PAGE_BYTES_MAX {
        Err(Refusal::PageTooLarge)
    } else {
        Ok(())
    }
}
