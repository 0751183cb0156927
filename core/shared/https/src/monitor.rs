//! Monitors one connection's progress, and records each HTTP/1 request head as it was sent.
//!
//! hyper rejects a long head without a response, and hides a `Content-Length` that comes with a
//! `Transfer-Encoding`. So the bytes that arrive between requests are inspected here too.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use httparse::Status;
use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};

use crate::budget::{Account, MemoryBudget, ServerWaitGuard};

pub const HEAD_BYTES_MAX: usize = 64 * 1024;
const HEADERS_MAX: usize = 100;

pub struct ConnectionMonitor {
    pub account: Rc<Account>,
    handlers: Cell<usize>,
    progress: Cell<Instant>,
    head: RefCell<Vec<u8>>,
    pub head_is_too_large: Cell<bool>,
}

/// While this guard exists, the connection is waiting for the server and not for its client.
pub struct RequestGuard(Rc<ConnectionMonitor>);

/// A stream whose writes count as progress, and whose request heads are recorded.
pub struct MonitoredStream<T>(pub T, pub Rc<ConnectionMonitor>);

/// A response body whose frames count as progress. It is not idle while it waits for the server.
pub struct MonitoredBody<T> {
    body: T,
    /// `None` if the body must not keep the connection open.
    monitor: Option<Rc<ConnectionMonitor>>,
    waiting: Option<ServerWaitGuard>,
}

impl ConnectionMonitor {
    pub fn new(account: Rc<Account>) -> Rc<Self> {
        Rc::new(Self {
            handlers: Cell::new(0),
            progress: Cell::new(account.budget.now()),
            account,
            head: RefCell::default(),
            head_is_too_large: Cell::new(false),
        })
    }

    pub fn begin_request(self: &Rc<Self>) -> RequestGuard {
        self.handlers.update(|count| count + 1);
        self.head.take();
        self.account.record_activity();
        RequestGuard(self.clone())
    }

    /// Returns once the connection has been idle this long. A partial head is not progress.
    pub async fn idle_for(&self, idle_timeout: Duration) {
        let idle_timeout = idle_timeout + MemoryBudget::CLOCK_INTERVAL;
        loop {
            let is_busy = self.handlers.get() + self.account.waits.get() > 0;
            let since = if is_busy { Instant::now() } else { self.progress.get() };
            if since.elapsed() >= idle_timeout {
                return;
            }
            sleep_until(since + idle_timeout).await;
        }
    }

    pub fn has_partial_head(&self) -> bool {
        !self.head.borrow().trim_ascii().is_empty()
    }

    pub fn head_has_content_length(&self) -> bool {
        let (head, mut headers) = (self.head.borrow(), [httparse::EMPTY_HEADER; HEADERS_MAX]);
        let is_parsed = httparse::Request::new(&mut headers).parse(&head).is_ok();
        is_parsed && headers.iter().any(|header| header.name.eq_ignore_ascii_case("content-length"))
    }

    fn record_progress(&self) {
        self.progress.set(self.account.budget.now());
        self.account.record_activity();
    }

    fn record(&self, bytes: &[u8]) -> io::Result<()> {
        let mut head = self.head.borrow_mut();
        if self.handlers.get() > 0 || head.len() > HEAD_BYTES_MAX {
            return Ok(());
        }
        head.extend_from_slice(bytes);
        // A header takes at least three bytes.
        let is_too_large = head.len() > 3 * HEADERS_MAX
            && match httparse::Request::new(&mut [httparse::EMPTY_HEADER; HEADERS_MAX]).parse(&head)
            {
                Ok(Status::Complete(length)) => length > HEAD_BYTES_MAX,
                Ok(Status::Partial) => head.len() > HEAD_BYTES_MAX,
                Err(error) => error == httparse::Error::TooManyHeaders,
            };
        self.head_is_too_large.set(is_too_large);
        if is_too_large { Err(io::Error::other("the head is too large")) } else { Ok(()) }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.handlers.update(|count| count - 1);
        self.0.record_progress();
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for MonitoredStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        Poll::Ready(self.1.record(&buffer.filled()[start..]))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for MonitoredStream<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.0).poll_write(context, bytes));
        self.1.record_progress();
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    /// Only flushes, because the stream's owner may still have an error response to send.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl<T> MonitoredBody<T> {
    pub fn new(body: T, monitor: Option<Rc<ConnectionMonitor>>) -> Self {
        Self { body, monitor, waiting: None }
    }
}

impl<T: Body + Unpin> Body for MonitoredBody<T> {
    type Data = T::Data;
    type Error = T::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<T::Data>, T::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        self.monitor.iter().for_each(|monitor| monitor.record_progress());
        let account = || self.monitor.as_ref().map(|monitor| monitor.account.clone());
        self.waiting = frame.is_pending().then(|| ServerWaitGuard::new(account()));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
