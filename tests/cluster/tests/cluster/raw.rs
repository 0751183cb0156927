//! Opens connections from a chosen loopback address, and builds raw HTTP/2 frames.

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::LazyLock;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use openssl::ssl::{Ssl, SslContext, SslMethod};
use tokio::net::{TcpSocket, TcpStream};
use tokio_openssl::SslStream;
use troika_cluster_tests::Cluster;

pub const HTTP1: &[u8] = b"\x08http/1.1";
pub const HTTP2: &[u8] = b"\x02h2";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub type Http2 = SendRequest<Full<Bytes>>;

#[derive(Clone, Copy)]
pub struct Route {
    pub from: Ipv4Addr,
    pub to: SocketAddr,
}

impl Route {
    pub fn to(cluster: &Cluster, node: usize) -> Self {
        let port = cluster.file.nodes[node].url.rsplit(':').next().unwrap().parse().unwrap();
        Self { from: Ipv4Addr::LOCALHOST, to: (Ipv4Addr::LOCALHOST, port).into() }
    }

    pub async fn tcp(self) -> anyhow::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.from, 0).into())?;
        let stream = socket.connect(self.to).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub async fn tls(self, protocol: &[u8]) -> anyhow::Result<SslStream<TcpStream>> {
        static TLS: LazyLock<SslContext> =
            LazyLock::new(|| SslContext::builder(SslMethod::tls_client()).unwrap().build());
        let mut session = Ssl::new(&TLS)?;
        session.set_alpn_protos(protocol)?;
        let mut stream = SslStream::new(session, self.tcp().await?)?;
        Pin::new(&mut stream).connect().await?;
        Ok(stream)
    }

    pub async fn http2(self) -> anyhow::Result<Http2> {
        let stream = TokioIo::new(self.tls(HTTP2).await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// `window` is how much of each response the server may send.
pub fn preface(window: u32) -> Vec<u8> {
    let settings = frame(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
    let update = frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &update].concat()
}

/// Encodes seven bits per byte, as in protobuf and HPACK.
fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number > 127 {
        bytes.push(number as u8 | 128);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// Encodes a literal HPACK header. If `is_indexed` is set, the byte 0xBE then repeats it.
pub fn literal(name: &str, value: &str, is_indexed: bool) -> Vec<u8> {
    let text = |text: &str| match text.len().checked_sub(127) {
        None => [&[text.len() as u8], text.as_bytes()].concat(),
        Some(rest) => [&[127][..], &varint(rest), text.as_bytes()].concat(),
    };
    [vec![if is_indexed { 0x40 } else { 0 }], text(name), text(value)].concat()
}

pub fn header_block(method: &str, path: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    let start = [(":method", method), (":scheme", "https"), (":authority", "a"), (":path", path)];
    start.iter().chain(headers).flat_map(|(name, value)| literal(name, value, false)).collect()
}

/// A field of a protobuf message.
pub fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2][..], &varint(bytes.len()), bytes].concat()
}

pub fn grpc_frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

pub fn watch_request(key: &[u8]) -> Vec<u8> {
    grpc_frame(&field(1, &field(1, key)))
}
