//! How a TCP connection becomes a link.
//!
//! The dialer sends a preamble in the clear, so that the connection can be handed to its stage's
//! thread. Then come TLS 1.3, with certificates signed by the two node keys, and a hello from each
//! side that repeats the preamble and names the charter.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use openssl::pkey::{Id, PKey, Public};
use openssl::ssl::{Ssl, SslContext, SslMethod, SslSessionCacheMode, SslVerifyMode, SslVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use troika_attest::certificates::KeyAndChain;
use troika_wire::codec::WIRE_FORMAT;
use troika_wire::{Digest, NodeId, Seat};

use crate::https::{brief, present};
use crate::sockets;

pub type Connection = SslStream<TcpStream>;

const MAGIC: &[u8; 6] = b"TROIKA";
const PREAMBLE_BYTES: usize = 9;
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Peer {
    /// `host:port`
    pub address: String,
    pub node_key: [u8; 32],
}

/// What all links of a node have in common.
pub struct Mesh {
    pub(super) seat: Seat,
    charter: Digest,
    peers: Vec<(String, PKey<Public>)>,
    tls: SslContext,
}

fn preamble(channel: u8) -> Vec<u8> {
    [&MAGIC[..], &WIRE_FORMAT.to_be_bytes(), &[channel]].concat()
}

/// Returns the channel that the dialer wants.
pub async fn read_preamble(stream: &mut TcpStream) -> anyhow::Result<u8> {
    let mut bytes = [0; PREAMBLE_BYTES];
    let read = timeout(HANDSHAKE_TIMEOUT, stream.read_exact(&mut bytes)).await;
    let (Ok(Ok(_)), Some(&[high, low, channel])) = (read, bytes.strip_prefix(MAGIC)) else {
        bail!("it does not speak Troika's peer protocol");
    };
    let format = u16::from_be_bytes([high, low]);
    ensure!(format == WIRE_FORMAT, "it speaks wire format {format}, and this node {WIRE_FORMAT}");
    Ok(channel)
}

impl Mesh {
    /// `peers` has every node, this one too.
    pub fn new(
        seat: Seat,
        charter: Digest,
        peers: Vec<Peer>,
        own: &KeyAndChain,
    ) -> anyhow::Result<Self> {
        let mut tls = SslContext::builder(SslMethod::tls())?;
        present(&mut tls, own)?;
        tls.set_min_proto_version(Some(SslVersion::TLS1_3))?;
        tls.set_ciphersuites("TLS_AES_128_GCM_SHA256")?;
        tls.set_session_cache_mode(SslSessionCacheMode::OFF);
        tls.set_num_tickets(0)?;
        // Names and dates say nothing here. `identify` checks who signed the certificate.
        tls.set_verify_callback(
            SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
            |_, _| true,
        );

        let known = |Peer { address, node_key }| {
            PKey::public_key_from_raw_bytes(&node_key, Id::ED25519).map(|key| (address, key))
        };
        let peers = peers.into_iter().map(known).collect::<Result<_, _>>()?;
        Ok(Self { seat, charter, peers, tls: tls.build() })
    }

    pub(super) async fn dial(&self, peer: NodeId, channel: u8) -> anyhow::Result<Connection> {
        let (address, _) = self.peers.get(peer.index()).context("it has no address")?;
        let handshake = async {
            let mut stream = TcpStream::connect(address).await?;
            stream.write_all(&preamble(channel)).await?;
            let mut connection = self.wrap(stream)?;
            Pin::new(&mut connection).connect().await.map_err(brief)?;
            ensure!(self.identify(&connection)? == peer, "another member answers there");
            self.greet(&mut connection, channel).await?;
            Ok(connection)
        };
        let connection = timeout(HANDSHAKE_TIMEOUT, handshake).await.context("it does not answer");
        connection.flatten().with_context(|| address.clone())
    }

    pub(super) async fn answer(
        &self,
        stream: TcpStream,
        channel: u8,
    ) -> anyhow::Result<(NodeId, Connection)> {
        let handshake = async {
            let mut connection = self.wrap(stream)?;
            Pin::new(&mut connection).accept().await.map_err(brief).context("bad TLS handshake")?;
            let peer = self.identify(&connection)?;
            self.greet(&mut connection, channel).await?;
            Ok((peer, connection))
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await.context("no handshake")?
    }

    fn wrap(&self, stream: TcpStream) -> anyhow::Result<Connection> {
        sockets::tune(&stream, PATIENCE);
        Ok(SslStream::new(Ssl::new(&self.tls)?, stream)?)
    }

    fn identify(&self, connection: &Connection) -> anyhow::Result<NodeId> {
        let certificate = connection.ssl().peer_certificate().context("it has no certificate")?;
        let mut members = self.seat.members.nodes().zip(&self.peers);
        let signer = members.find(|(_, (_, key))| certificate.verify(key).unwrap_or(false));
        // A failed verification leaves errors behind, which the next TLS call would take as its own.
        drop(openssl::error::ErrorStack::get());
        signer.map(|(node, _)| node).context("its certificate is not signed by a member")
    }

    async fn greet(&self, connection: &mut Connection, channel: u8) -> anyhow::Result<()> {
        let hello = [preamble(channel), self.charter.0.to_vec()].concat();
        let mut theirs = vec![0; hello.len()];
        connection.write_all(&hello).await?;
        connection.read_exact(&mut theirs).await.context("it hung up")?;
        ensure!(theirs == hello, "it was formed under another charter");
        Ok(())
    }
}
