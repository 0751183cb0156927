//! Serves HTTP on one connection, and enforces limits before a request reaches the handler.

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

use super::monitor::{ConnectionMonitor, HEAD_BYTES_MAX, MonitoredBody, MonitoredStream};
use super::paced::Paced;
use super::{Respond, budget};

/// The memory budget is the real limit. Some etcd clients open a stream for each watcher.
const STREAMS_MAX: u32 = 16_384;
const HTTP2_BYTES_PER_POLL: usize = 8 * 1024;
/// A request costs about as much as reading this many bytes.
const REQUEST_WORK_BYTES: usize = 1024;
const LINGER: Duration = Duration::from_secs(5);
const HEAD_TOO_LARGE: &str = "A request's head can have at most 64 KiB and 100 headers.\n";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

type ConnectionResponse<R> = Response<MonitoredBody<Either<Full<Bytes>, <R as Respond>::Body>>>;

pub struct HttpConnection<R> {
    pub respond: R,
    pub client: IpAddr,
    pub idle_timeout: Duration,
    /// The connection limit, if this connection exceeds it.
    pub connections_max: Option<usize>,
    pub monitor: Rc<ConnectionMonitor>,
}

#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        budget::spawn(task);
    }
}

impl<R: Respond> HttpConnection<R> {
    pub async fn serve_http1(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let mut stream = Paced::new(stream, self.monitor.account.clone(), usize::MAX);
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(2 * HEAD_BYTES_MAX)
            // A single buffer sends head and body in one TLS record and one system call.
            .writev(false)
            .serve_connection(
                TokioIo::new(MonitoredStream(&mut stream, self.monitor.clone())),
                service_fn(|request| self.handle_request(request)),
            );
        let result = tokio::select! {
            biased;
            result = connection => Some(result),
            () = self.monitor.idle_for(self.idle_timeout) => None,
        };
        let final_response = match result {
            _ if self.monitor.head_is_too_large.get() => {
                closing_response(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, HEAD_TOO_LARGE)
            }
            None if self.monitor.has_partial_head() => {
                let reason =
                    format!("A request's head must arrive within {:?}.\n", self.idle_timeout);
                closing_response(StatusCode::REQUEST_TIMEOUT, &reason)
            }
            _ => String::new(),
        };
        // Closing with unread input resets the connection, and the client would lose an error
        // response that was sent before its request body arrived.
        let linger = async {
            stream.write_all(final_response.as_bytes()).await?;
            stream.shutdown().await.ok();
            copy(&mut stream, &mut sink()).await
        };
        timeout(LINGER, linger).await.ok();
        let malformed = result.and_then(Result::err).filter(hyper::Error::is_parse);
        malformed.map_or(Ok(()), Err).context("bad HTTP")
    }

    pub async fn serve_http2(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> anyhow::Result<()> {
        let stream = Paced::new(stream, self.monitor.account.clone(), HTTP2_BYTES_PER_POLL);
        // Boxed, because each future becomes a task and would otherwise be copied several times.
        let service = service_fn(|request| Box::pin(self.handle_request(request)));
        let connection = http2::Builder::new(LocalExecutor)
            .max_concurrent_streams(STREAMS_MAX)
            .max_header_list_size(2 * HEAD_BYTES_MAX as u32)
            .max_send_buf_size(HEAD_BYTES_MAX)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        tokio::select! {
            biased;
            _ = &mut connection => return Ok(()),
            () = self.monitor.idle_for(self.idle_timeout) => connection.as_mut().graceful_shutdown(),
        }
        timeout(LINGER, connection).await.ok();
        Ok(())
    }

    fn handle_request(
        &self,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<ConnectionResponse<R>, Infallible>> + use<R> {
        self.monitor.account.add_work(REQUEST_WORK_BYTES);
        let is_owner = self.connections_max.is_some() && self.respond.is_owner(request.headers());
        let connections_max = self.connections_max.filter(|_| !is_owner);
        let rejection = self.rejection(&request, connections_max);
        // Requests on a connection beyond the limit do not reset its idle timeout.
        let monitor = connections_max.is_none().then(|| self.monitor.clone());
        let handling = monitor.as_ref().map(ConnectionMonitor::begin_request);
        let (respond, client) = (self.respond.clone(), self.client);
        async move {
            let response = match rejection {
                Some(rejection) => rejection.map(Either::Left),
                None => respond.respond(request, client).await.map(Either::Right),
            };
            drop(handling);
            Ok(response.map(|body| MonitoredBody::new(body, monitor)))
        }
    }

    fn rejection(
        &self,
        request: &Request<Incoming>,
        connections_max: Option<usize>,
    ) -> Option<Response<Full<Bytes>>> {
        let headers = request.headers();
        let header_bytes =
            || headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        let (status, reason) = if let Some(max) = connections_max {
            self.monitor.account.budget.counts.borrow_mut().refused.connections += 1;
            let reason = format!(
                "This node allows {max} connections, and has none left for this address.\n"
            );
            (StatusCode::SERVICE_UNAVAILABLE, reason)
        } else if request.version() == Version::HTTP_2 && header_bytes() > HEAD_BYTES_MAX {
            (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, HEAD_TOO_LARGE.into())
        } else if headers.contains_key(header::TRANSFER_ENCODING)
            && self.monitor.head_has_content_length()
        {
            let reason = "A request cannot have both Content-Length and Transfer-Encoding.\n";
            (StatusCode::BAD_REQUEST, reason.into())
        } else {
            return None;
        };
        let mut response = Response::new(Full::from(reason));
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

/// A raw response for a request that hyper did not receive completely.
fn closing_response(status: StatusCode, reason: &str) -> String {
    let length = reason.len();
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: {PLAIN_TEXT}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{reason}"
    )
}
