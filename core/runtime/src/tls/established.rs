//! A TLS connection after its handshake.
//!
//! Its task reads and flushes whenever it wakes, for whatever reason. OpenSSL takes microseconds to
//! find that there is nothing to do, so it is not asked.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Connection;

pub struct Established {
    tls: Connection,
    /// OpenSSL has used up what it had read, and waits for the socket.
    is_dry: bool,
}

impl From<Connection> for Established {
    fn from(tls: Connection) -> Self {
        Self { tls, is_dry: false }
    }
}

impl AsyncRead for Established {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.is_dry {
            ready!(self.tls.get_ref().poll_read_ready(context))?;
        }
        let read = Pin::new(&mut self.tls).poll_read(context, buffer);
        // A read can also be held up by something that TLS has to send first.
        self.is_dry = read.is_pending() && self.tls.get_ref().poll_write_ready(context).is_ready();
        read
    }
}

impl AsyncWrite for Established {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write(context, bytes)
    }

    /// What a write reports as written is with the kernel.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.is_dry = false;
        Pin::new(&mut self.tls).poll_shutdown(context)
    }
}
