//! PUT. A long body is staged chunk by chunk, and becomes the page only when all of it is there.

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, StatusCode, header};
use tokio::time::timeout;
use troika_runtime::https::IDLE_TIMEOUT;
use troika_wire::codec::encode;
use troika_wire::envelope::{Credential, Request};
use troika_wire::site::{Answer, BlobId, CHUNK_BYTES, Operation, PAGE_BYTES_MAX, Refusal};

use crate::client::Writer;
use crate::response::{self, Problem, Response};
use crate::retry::Retry;
use crate::{Client, content_type};

pub async fn put(
    client: &Client,
    credential: Credential,
    mut retry: Option<Retry>,
    path: String,
    headers: &HeaderMap,
    mut body: Incoming,
) -> Result<Response, Problem> {
    if path.ends_with('/') {
        return Err(Problem::bad_request(
            "A page's name cannot end in a slash. Store index.html there.",
        ));
    }
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(Problem::bad_request(
            "A PUT replaces the whole page, and takes no Content-Range.",
        ));
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Send the page without Content-Encoding.",
        ));
    }
    if body.size_hint().lower() > PAGE_BYTES_MAX {
        return Err(Refusal::PageTooLarge.into());
    }

    let mut buffer = BytesMut::new();
    fill(&mut buffer, &mut body).await?;
    let content_type = content_type::choose(headers.get(header::CONTENT_TYPE), &path, &buffer)?;
    let mut upload = Upload { client, credential, blob: None };
    while buffer.len() > CHUNK_BYTES {
        let chunk = buffer.split_to(CHUNK_BYTES).freeze();
        retry = retry.map(|retry| retry.covering(&chunk));
        upload.stage(chunk).await?;
        fill(&mut buffer, &mut body).await?;
    }
    let once =
        retry.map(|retry| retry.covering(&buffer).covering(content_type.as_bytes()).finish());
    let put = Operation::Put { path, content_type, blob: upload.blob, tail: buffer.freeze() };
    let answer = client.call(Writer { credential, once }, &put).await?;
    // A retry gets the first attempt's reply, and its own chunks are left over.
    upload.blob.take_if(|_| once.is_none());
    Ok(response::whole(
        if answer == Answer::Created { StatusCode::CREATED } else { StatusCode::NO_CONTENT },
        "",
    ))
}

/// Reads until the body ends or `buffer` holds more than a chunk.
async fn fill(buffer: &mut BytesMut, body: &mut Incoming) -> Result<(), Problem> {
    while buffer.len() <= CHUNK_BYTES && !body.is_end_stream() {
        let stalled = Problem(StatusCode::REQUEST_TIMEOUT, "The body stalled for 60 seconds.");
        let Some(frame) = timeout(IDLE_TIMEOUT, body.frame()).await.map_err(|_| stalled)? else {
            break;
        };
        let frame =
            frame.map_err(|_| Problem::bad_request("The body is cut short or badly framed."))?;
        buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Ok(())
}

/// Gives its chunks up when dropped, which is also what happens when the client hangs up.
struct Upload<'a> {
    client: &'a Client,
    credential: Credential,
    blob: Option<BlobId>,
}

impl Upload<'_> {
    async fn stage(&mut self, chunk: Bytes) -> Result<(), Problem> {
        let stage = Operation::Stage { blob: self.blob, chunk };
        let Answer::Staged(blob) =
            self.client.call(Writer { credential: self.credential, once: None }, &stage).await?
        else {
            return Err(Problem::UNEXPECTED);
        };
        self.blob = Some(blob);
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(blob) = self.blob {
            self.client
                .submit(Request::new(Some(self.credential), encode(&Operation::Abandon { blob })));
        }
    }
}
