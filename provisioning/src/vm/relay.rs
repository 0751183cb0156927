//! Relays one connection from a VM to another. QEMU starts this with the connection as standard
//! input.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use tokio::net::TcpStream;

pub async fn run(to: SocketAddr) -> io::Result<()> {
    let near = std::net::TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    near.set_nonblocking(true)?;
    let (mut near, mut far) = (TcpStream::from_std(near)?, TcpStream::connect(to).await?);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
}
