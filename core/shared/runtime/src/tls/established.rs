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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use openssl::ssl::Ssl;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use troika_platform::certificates::{Purpose, generate_tls_key, self_signed};

    use super::*;

    async fn pair() -> (Established, Established) {
        let own =
            self_signed(Purpose::OwnServer, "localhost", generate_tls_key().unwrap()).unwrap();
        let tls = crate::tls::internal(&own).unwrap().build();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let [mut near, mut far] = [near, listener.accept().await.unwrap().0]
            .map(|socket| Connection::new(Ssl::new(&tls).unwrap(), socket).unwrap());
        tokio::try_join!(Pin::new(&mut near).connect(), Pin::new(&mut far).accept()).unwrap();
        (near.into(), far.into())
    }

    #[tokio::test]
    async fn what_tls_has_read_ahead_arrives_though_the_socket_is_silent() {
        let (mut near, mut far) = pair().await;
        // The second round is more than the kernel holds, and no round is flushed.
        for length in [3, 16 << 20, 40_000] {
            // To a task that has used up its turn, tokio shows no socket as ready.
            tokio::task::yield_now().await;
            assert!(far.read_u8().now_or_never().is_none() && far.is_dry);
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
