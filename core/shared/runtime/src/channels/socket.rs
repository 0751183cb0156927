//! A duct's socket, which can leave its event loop once the handshake is over.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub(super) enum Socket {
    Polled(TcpStream),
    /// Holds its thread up, and so is never pending.
    Blocking(std::net::TcpStream),
}

impl Socket {
    pub fn block(&mut self) -> io::Result<()> {
        if let Self::Polled(stream) = self {
            let twin = SockRef::from(&*stream).try_clone()?;
            twin.set_nonblocking(false)?;
            *self = Self::Blocking(twin.into());
        }
        Ok(())
    }
}

fn uninterrupted(mut call: impl FnMut() -> io::Result<usize>) -> Poll<io::Result<usize>> {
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
            Self::Blocking(stream) => uninterrupted(|| stream.read(buffer.initialize_unfilled()))
                .map_ok(|length| buffer.advance(length)),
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
            Self::Blocking(stream) => uninterrupted(|| stream.write(bytes)),
        }
    }

    /// TCP has nothing to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// A duct closes only with its process.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
