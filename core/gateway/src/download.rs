//! GET and HEAD. A long page goes out chunk by chunk, each voted on before it is sent.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{Either, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use troika_wire::codec::encode;
use troika_wire::site::{Answer, Operation};

use crate::response::{self, Chunks, Problem, Response};
use crate::{Client, path};

pub async fn get(client: &Rc<Client>, name: String, head: &Parts) -> Result<Response, Problem> {
    let operation = Operation::Get { path: name.clone(), with_body: head.method == Method::GET };
    let header_value = |text: String| HeaderValue::try_from(text).map_err(|_| Problem::UNEXPECTED);
    let response = match client.read(encode(&operation)).await {
        Ok((Answer::Page { content_type, length, first }, next)) => {
            let mut response = match next {
                None => response::whole(StatusCode::OK, first),
                Some(next) => Response::new(Either::Right(chunks(client.clone(), first, next))),
            };
            response.headers_mut().insert(header::CONTENT_TYPE, header_value(content_type)?);
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
            response
        }
        Ok((Answer::Folder, _)) => {
            let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let location = header_value(format!("{}/{query}", path::escape(&name)))?;
            let mut response = response::text(StatusCode::MOVED_PERMANENTLY, "This is a folder.");
            response.headers_mut().insert(header::LOCATION, location);
            response
        }
        Err(missing @ Problem(StatusCode::NOT_FOUND, _)) => missing.into(),
        Ok(_) => return Err(Problem::UNEXPECTED),
        Err(problem) => return Err(problem),
    };
    Ok(response::ordered_read(response))
}

/// The next chunk is asked for only when the client has room for it. If it cannot be had, the
/// connection is closed short of the promised length.
fn chunks(client: Rc<Client>, first: Bytes, next: Bytes) -> Chunks {
    let rest = stream::try_unfold((client, Some(next)), |(client, next)| async move {
        let Some(operation) = next else { return Ok(None) };
        match client.read(operation).await {
            Ok((Answer::Chunk(chunk), next)) => Ok(Some((chunk, (client, next)))),
            _ => Err("the rest of the page is not available"),
        }
    });
    StreamBody::new(stream::iter([Ok(first)]).chain(rest).map_ok(Frame::data).boxed_local())
}
