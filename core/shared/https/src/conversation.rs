//! HTTP on one connection, and the limits that hold before a request is handed on.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::time::timeout;

use super::Respond;
use super::budget;
use super::paced::Paced;
use super::watch::{HEAD_BYTES_MAX, Watch, Watched, WatchedBody};

/// The memory budget is the real limit. Some etcd clients open a stream for each watcher.
const STREAMS_MAX: u32 = 16_384;
const HTTP2_BYTES_PER_POLL: usize = 8 * 1024;
/// A request takes about as long as reading so many bytes.
const REQUEST_WORK_BYTES: usize = 1024;
const LINGER: Duration = Duration::from_secs(5);
const HEAD_TOO_LARGE: &str = "A request's head can have at most 64 KiB and 100 headers.\n";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

type Answer<R> = Response<WatchedBody<Either<Full<Bytes>, <R as Respond>::Body>>>;

pub struct Conversation<R> {
    pub respond: R,
    pub client: IpAddr,
    pub patience: Duration,
    /// The limit that this connection is beyond.
    pub connections_max: Option<usize>,
    pub watch: Rc<Watch>,
}

#[derive(Clone, Copy)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, task: F) {
        budget::spawn(task);
    }
}

impl<R: Respond> Conversation<R> {
    pub async fn over_http1(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let mut stream = Paced::new(stream, self.watch.account.clone(), usize::MAX);
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(2 * HEAD_BYTES_MAX)
            // One buffer makes one TLS record and one system call of a head and its body.
            .writev(false)
            .serve_connection(
                TokioIo::new(Watched(&mut stream, self.watch.clone())),
                service_fn(|request| self.answer(request)),
            );
        let ending = tokio::select! {
            biased;
            ending = connection => Some(ending),
            () = self.watch.idle_for(self.patience) => None,
        };
        let last_word = match ending {
            _ if self.watch.head_is_too_large.get() => {
                closing(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, HEAD_TOO_LARGE)
            }
            None if self.watch.has_part_of_a_head() => {
                let why = format!("A request's head must arrive within {:?}.\n", self.patience);
                closing(StatusCode::REQUEST_TIMEOUT, &why)
            }
            _ => String::new(),
        };
        // Closing on unread input resets the connection, and the client would lose a refusal that
        // was sent before its body had arrived.
        let farewell = async {
            stream.write_all(last_word.as_bytes()).await?;
            stream.shutdown().await.ok();
            copy(&mut stream, &mut sink()).await
        };
        timeout(LINGER, farewell).await.ok();
        let malformed = ending.and_then(Result::err).filter(hyper::Error::is_parse);
        malformed.map_or(Ok(()), Err).context("bad HTTP")
    }

    pub async fn over_http2(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let stream = Paced::new(stream, self.watch.account.clone(), HTTP2_BYTES_PER_POLL);
        // Each becomes a task, and would be copied several times on the way.
        let service = service_fn(|request| Box::pin(self.answer(request)));
        let connection = http2::Builder::new(OnThisThread)
            .max_concurrent_streams(STREAMS_MAX)
            .max_header_list_size(2 * HEAD_BYTES_MAX as u32)
            .max_send_buf_size(HEAD_BYTES_MAX)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        tokio::select! {
            biased;
            _ = &mut connection => return Ok(()),
            () = self.watch.idle_for(self.patience) => connection.as_mut().graceful_shutdown(),
        }
        timeout(LINGER, connection).await.ok();
        Ok(())
    }

    fn answer(
        &self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Answer<R>, Infallible>> + use<R> {
        self.watch.account.add_work(REQUEST_WORK_BYTES);
        let is_owner = self.connections_max.is_some() && self.respond.is_owner(request.headers());
        let connections_max = self.connections_max.filter(|_| !is_owner);
        let refusal = self.refuse(&request, connections_max);
        // A connection beyond the limit cannot keep its place by asking again and again.
        let watch = connections_max.is_none().then(|| self.watch.clone());
        let handling = watch.as_ref().map(Watch::handle);
        let (respond, client) = (self.respond.clone(), self.client);
        async move {
            let response = match refusal {
                Some(refusal) => refusal.map(Either::Left),
                None => respond.respond(request, client).await.map(Either::Right),
            };
            drop(handling);
            Ok(response.map(|body| WatchedBody::new(body, watch)))
        }
    }

    fn refuse(
        &self,
        request: &Request<Incoming>,
        connections_max: Option<usize>,
    ) -> Option<Response<Full<Bytes>>> {
        let headers = request.headers();
        let header_bytes =
            || headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        let (status, why) = if let Some(max) = connections_max {
            self.watch.account.budget.counts.borrow_mut().refused.connections += 1;
            let why =
                format!("This node takes {max} connections, and has no more for this address.\n");
            (StatusCode::SERVICE_UNAVAILABLE, why)
        } else if request.version() == Version::HTTP_2 && header_bytes() > HEAD_BYTES_MAX {
            (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, HEAD_TOO_LARGE.into())
        } else if headers.contains_key(header::TRANSFER_ENCODING)
            && self.watch.head_has_content_length()
        {
            (
                StatusCode::BAD_REQUEST,
                "A request cannot have both Content-Length and Transfer-Encoding.\n".into(),
            )
        } else {
            return None;
        };
        let mut response = Response::new(Full::from(why));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(PLAIN_TEXT));
        if request.version() != Version::HTTP_2 {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(header::RETRY_AFTER, 1.into());
        }
        Some(response)
    }
}

/// For a request that hyper never got whole.
fn closing(status: StatusCode, why: &str) -> String {
    let length = why.len();
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: {PLAIN_TEXT}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{why}"
    )
}
