//! A TLS connection after its handshake.
//!
//! Its task reads and flushes on every wake-up. OpenSSL takes microseconds to find that there is
//! nothing to do, so this wrapper skips those calls.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::TlsConnection;

pub struct Established {
    tls: TlsConnection,
    /// OpenSSL has consumed its buffered input, and is waiting for the socket.
    needs_socket_read: bool,
}

impl From<TlsConnection> for Established {
    fn from(tls: TlsConnection) -> Self {
        Self { tls, needs_socket_read: false }
    }
}

impl AsyncRead for Established {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.needs_socket_read {
            ready!(self.tls.get_ref().poll_read_ready(context))?;
        }
        let read = Pin::new(&mut self.tls).poll_read(context, buffer);
        // A read can also be held up by something that TLS has to send first.
        self.needs_socket_read =
            read.is_pending() && self.tls.get_ref().poll_write_ready(context).is_ready();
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

    /// Nothing to flush: the bytes that a write reports are already in the kernel.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.needs_socket_read = false;
        Pin::new(&mut self.tls).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use openssl::ssl::Ssl;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};

    use super::*;

    async fn pair() -> (Established, Established) {
        let own =
            self_signed(CertificatePurpose::OwnServer, "localhost", generate_tls_key().unwrap())
                .unwrap();
        let tls = crate::tls::internal(&own).unwrap().build();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let [mut near, mut far] = [near, listener.accept().await.unwrap().0]
            .map(|socket| TlsConnection::new(Ssl::new(&tls).unwrap(), socket).unwrap());
        tokio::try_join!(Pin::new(&mut near).connect(), Pin::new(&mut far).accept()).unwrap();
        (near.into(), far.into())
    }

    #[tokio::test]
    async fn data_buffered_by_tls_is_delivered_while_the_socket_is_idle() {
        let (mut near, mut far) = pair().await;
        // The second round is more than the kernel holds, and no round is flushed.
        for length in [3, 16 << 20, 40_000] {
            // tokio reports no socket as ready to a task that has used up its cooperative budget.
            tokio::task::yield_now().await;
            assert!(far.read_u8().now_or_never().is_none() && far.needs_socket_read);
            let sent: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            let mut got = vec![0; length];
            let read = async {
                for piece in got.chunks_mut(length / 3) {
                    far.read_exact(piece).await?;
                }
                Ok(())
            };
            let both = async { tokio::try_join!(near.write_all(&sent), read) };
            tokio::time::timeout(Duration::from_secs(60), both).await.unwrap().unwrap();
            assert!(got == sent);
        }
        near.shutdown().await.unwrap();
        assert_eq!(far.read(&mut [0]).await.unwrap(), 0);
    }
}
