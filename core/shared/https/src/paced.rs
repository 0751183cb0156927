//! A connection that is read only in its client's turn.

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::budget::Account;

/// Smaller transfers do not count as activity, because a client could use them to look busy.
const ACTIVITY_BYTES_MIN: usize = 1024;

pub struct Paced<T> {
    stream: T,
    account: Rc<Account>,
    /// HTTP/2 would read all available input before dispatching, and a request can be ten bytes
    /// long.
    yields_after_bytes: usize,
    /// Bytes read since the task last yielded.
    read_bytes: usize,
}

impl<T> Paced<T> {
    pub fn new(stream: T, account: Rc<Account>, yields_after_bytes: usize) -> Self {
        Self { stream, account, yields_after_bytes, read_bytes: 0 }
    }

    fn record_transfer(&self, bytes: usize) {
        if bytes >= ACTIVITY_BYTES_MIN {
            self.account.record_activity();
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Paced<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (earlier, start) = (std::mem::take(&mut self.read_bytes), buffer.filled().len());
        if earlier >= self.yields_after_bytes {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.account.poll_turn_to_read(context));
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let bytes = buffer.filled().len() - start;
        self.read_bytes = earlier + bytes;
        self.account.add_work(bytes);
        self.record_transfer(bytes);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Paced<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.record_transfer(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
