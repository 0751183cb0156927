//! Listening, accepting, and the options that every connection gets.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::throttle;

const BACKLOG: i32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let open = || -> std::io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    open().with_context(|| format!("cannot listen on {address}"))
}

/// Accepts forever. While `connections_max` permits are held, new connections wait in the backlog.
pub async fn accept(
    listener: TcpListener,
    connections_max: usize,
    mut handle: impl FnMut(TcpStream, SocketAddr, OwnedSemaphorePermit),
) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let permits = Arc::new(Semaphore::new(connections_max));
    loop {
        let permit = permits.clone().acquire_owned().await?;
        match listener.accept().await {
            Ok((stream, address)) => handle(stream, address, permit),
            Err(error) => {
                throttle::warn(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}

/// Makes the kernel close the connection when the other end accepts nothing for `timeout`. Not
/// every platform has these options, and none is needed for correctness.
pub fn tune(stream: &TcpStream, timeout: Duration) {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true).ok();
    socket.set_tcp_user_timeout(Some(timeout)).ok();
    let probes = TcpKeepalive::new().with_time(timeout).with_interval(Duration::from_secs(1));
    socket.set_tcp_keepalive(&probes).ok();
}
