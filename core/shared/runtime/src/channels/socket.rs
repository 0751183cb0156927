//! A local channel's socket, which can switch to blocking mode after the handshake.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub(super) enum Socket {
    Polled(TcpStream),
    /// Blocks its thread, and so is never pending.
    Blocking(std::net::TcpStream),
}

impl Socket {
    pub fn set_blocking(&mut self) -> io::Result<()> {
        if let Self::Polled(stream) = self {
            let clone = SockRef::from(&*stream).try_clone()?;
            clone.set_nonblocking(false)?;
            *self = Self::Blocking(clone.into());
        }
        Ok(())
    }
}

fn retry_interrupted(mut call: impl FnMut() -> io::Result<usize>) -> Poll<io::Result<usize>> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Polled(stream) => Pin::new(stream).poll_read(context, buffer),
            Self::Blocking(stream) => {
                retry_interrupted(|| stream.read(buffer.initialize_unfilled()))
                    .map_ok(|length| buffer.advance(length))
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Polled(stream) => Pin::new(stream).poll_write(context, bytes),
            Self::Blocking(stream) => retry_interrupted(|| stream.write(bytes)),
        }
    }

    /// TCP has nothing to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// A channel closes only when its process exits.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
