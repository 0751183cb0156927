//! Shares one port among channels, passing each connection to its channel's thread. The dialer
//! names the channel in an unencrypted preamble, and repeats it once the connection is secure.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_local;
use tokio::time::timeout;
use troika_wire::codec::WIRE_FORMAT;

use crate::{Share, Shares, exchange, sockets, throttle};

const MAGIC: &[u8; 6] = b"TROIKA";
const PREAMBLE_BYTES: usize = 9;
/// The limit on connections that are being relayed or are in their handshake.
const CONNECTIONS_MAX: usize = 1024;
/// An unknown caller's TLS handshake can use 170 KiB, and a peer needs one connection per channel.
const CONNECTIONS_PER_CHANNEL_MAX: usize = 128;
const RELAY_BYTES_MIN: usize = 4 * 1024;
const RELAY_BYTES_MAX: usize = 64 * 1024;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the other end of a connection between nodes may go without accepting data.
pub(crate) const LINK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct IncomingConnection {
    pub stream: std::net::TcpStream,
    pub address: SocketAddr,
    pub permit: Permit,
}

/// A connection's slot within the limits.
pub(crate) struct Permit {
    _accepted: OwnedSemaphorePermit,
    shares: Vec<Share>,
}

/// Keeps unknown callers on the peer port from filling memory or locking a peer out.
struct Limits {
    all: Shares,
    by_channel: RefCell<BTreeMap<u8, Shares>>,
}

#[derive(Default)]
pub struct Multiplexer {
    listeners: BTreeMap<u8, mpsc::Sender<IncomingConnection>>,
    /// Loopback ports, by the first channel that each serves.
    relays: BTreeMap<u8, u16>,
    limits: Option<Limits>,
}

/// One channel's incoming connections.
pub struct ChannelListener {
    pub(crate) channel: u8,
    pub(crate) incoming: mpsc::Receiver<IncomingConnection>,
}

pub(crate) async fn dial(address: impl ToSocketAddrs, channel: u8) -> std::io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    stream.write_all(&preamble(channel)).await?;
    Ok(stream)
}

fn preamble(channel: u8) -> Vec<u8> {
    [&MAGIC[..], &WIRE_FORMAT.to_be_bytes(), &[channel]].concat()
}

impl Multiplexer {
    pub fn add_listener(&mut self, channel: u8) -> ChannelListener {
        let (sender, incoming) = mpsc::channel(CONNECTIONS_MAX);
        self.listeners.insert(channel, sender);
        ChannelListener { channel, incoming }
    }

    /// Relays channels from `first_channel` up that have no listener here to a loopback port, where
    /// their TLS ends.
    pub fn relay(&mut self, first_channel: u8, port: u16) {
        self.relays.insert(first_channel, port);
    }

    /// Serves the peer port, to which anyone may connect.
    pub async fn serve_public(self, listener: TcpListener) -> anyhow::Result<()> {
        let limits = Limits { all: Shares::new(CONNECTIONS_MAX), by_channel: RefCell::default() };
        Self { limits: Some(limits), ..self }.serve(listener).await
    }

    /// Serves a loopback port, for the node's other compartments.
    pub async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let multiplexer = Rc::new(self);
        sockets::accept(listener, CONNECTIONS_MAX, |stream, address, accepted| {
            let multiplexer = multiplexer.clone();
            let permit = Permit { _accepted: accepted, shares: Vec::new() };
            spawn_local(async move {
                let result = multiplexer.dispatch(stream, address, permit).await;
                result.unwrap_or_else(|error| log_dropped(address, &error));
            });
        })
        .await
    }

    async fn dispatch(
        &self,
        mut stream: TcpStream,
        address: SocketAddr,
        mut permit: Permit,
    ) -> anyhow::Result<()> {
        let limits = self.limits.as_ref();
        limits.map_or(Ok(()), |limits| permit.add_share(&limits.all, address))?;
        let channel = read_preamble(&mut stream).await?;
        if let Some(limits) = limits {
            let mut by_channel = limits.by_channel.borrow_mut();
            let new = || Shares::new(CONNECTIONS_PER_CHANNEL_MAX);
            permit.add_share(by_channel.entry(channel).or_insert_with(new), address)?;
        }
        match (self.listeners.get(&channel), self.relays.range(..=channel).next_back()) {
            (Some(listener), _) => {
                let incoming = IncomingConnection { stream: stream.into_std()?, address, permit };
                listener.send(incoming).await.ok();
            }
            (None, Some((_, port))) => {
                sockets::tune(&stream, LINK_TIMEOUT);
                relay_both_ways(stream, dial((Ipv4Addr::LOCALHOST, *port), channel).await?).await;
            }
            // A node that is not a member serves only gossip, but its peers keep dialing it.
            (None, None) => ensure!(
                self.listeners.keys().eq([&exchange::CHANNEL]),
                "it asks for an unknown channel"
            ),
        }
        Ok(())
    }
}

impl ChannelListener {
    /// Handles each connection in a task of its own, which holds the connection's permit.
    pub(crate) async fn serve(
        mut self,
        handle: impl AsyncFn(TcpStream, SocketAddr) -> anyhow::Result<()> + 'static,
    ) {
        let handle = Rc::new(handle);
        while let Some(IncomingConnection { stream, address, permit }) = self.incoming.recv().await
        {
            let handle = handle.clone();
            spawn_local(async move {
                let handling = async { handle(TcpStream::from_std(stream)?, address).await };
                handling.await.unwrap_or_else(|error| log_dropped(address, &error));
                drop(permit);
            });
        }
    }
}

impl Permit {
    fn add_share(&mut self, shares: &Shares, address: SocketAddr) -> anyhow::Result<()> {
        let share = shares.try_acquire(address.ip());
        self.shares.push(share.context("its address has too many connections")?);
        Ok(())
    }
}

/// Relays until either side closes, so that a rejected caller cannot keep its slot. Errors are
/// ignored, because the endpoints log why a link broke.
async fn relay_both_ways(mut caller: TcpStream, mut callee: TcpStream) {
    let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
    tokio::select! {
        _ = copy(from_caller, to_callee) => {}
        _ = copy(from_callee, to_caller) => {}
    }
}

/// The buffer grows only as far as the connection fills it.
async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> std::io::Result<()> {
    let mut bytes = Vec::with_capacity(RELAY_BYTES_MIN);
    while from.read_buf(&mut bytes).await? > 0 {
        to.write_all(&bytes).await?;
        let wanted = (2 * bytes.len()).min(RELAY_BYTES_MAX);
        bytes.clear();
        bytes.reserve_exact(wanted);
    }
    Ok(())
}

async fn read_preamble(stream: &mut TcpStream) -> anyhow::Result<u8> {
    let mut bytes = [0; PREAMBLE_BYTES];
    let read = timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut bytes)).await;
    let (Ok(Ok(_)), Some(&[high, low, channel])) = (read, bytes.strip_prefix(MAGIC)) else {
        bail!("it does not speak Troika's peer protocol");
    };
    let format = u16::from_be_bytes([high, low]);
    let age = if format < WIRE_FORMAT { "an older" } else { "a newer" };
    ensure!(
        format == WIRE_FORMAT,
        "that node runs {age} release: it speaks wire format {format}, and this node {WIRE_FORMAT}. They cannot work together, so all nodes must be started on one release"
    );
    Ok(channel)
}

pub(crate) fn log_dropped(address: SocketAddr, error: &anyhow::Error) {
    throttle::warn(format_args!("dropped a connection from {}: {error:#}", address.ip()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_address_with_many_connections_does_not_lock_out_a_peer() {
        let listener = crate::listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let (port, mut multiplexer) = (listener.local_addr().unwrap(), Multiplexer::default());
        let mut accepted = multiplexer.add_listener(1);
        let call = async |from: [u8; 4]| {
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.bind((from, 0).into()).unwrap();
            let mut stream = socket.connect(port).await.unwrap();
            stream.write_all(&preamble(1)).await.unwrap();
            stream
        };
        let test = async {
            spawn_local(multiplexer.serve_public(listener));
            let mut held = Vec::new();
            for _ in 0..CONNECTIONS_PER_CHANNEL_MAX / 2 {
                held.push((call([127, 0, 1, 1]).await, accepted.incoming.recv().await));
            }
            assert_eq!(call([127, 0, 1, 1]).await.read(&mut [0]).await.unwrap(), 0);
            let _peer = call([127, 0, 1, 2]).await;
            assert_eq!(
                accepted.incoming.recv().await.unwrap().address.ip(),
                Ipv4Addr::new(127, 0, 1, 2)
            );
        };
        timeout(LINK_TIMEOUT, tokio::task::LocalSet::new().run_until(test)).await.unwrap();
    }

    #[tokio::test]
    async fn a_relay_ends_when_either_side_closes() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let pair = async || {
            let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            (near, listener.accept().await.unwrap().0)
        };
        let ((mut caller, from_caller), (to_callee, mut callee)) = (pair().await, pair().await);
        callee.write_all(b"refused").await.unwrap();
        drop(callee);
        timeout(LINK_TIMEOUT, relay_both_ways(from_caller, to_callee)).await.unwrap();
        let mut received = String::new();
        caller.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "refused");
    }
}
