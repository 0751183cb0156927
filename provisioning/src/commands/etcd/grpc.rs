//! A gRPC client for calls that send one message.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::{HeaderMap, Request, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use openssl::ssl::SslConnector;
use percent_encoding::percent_decode;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;

const PREFIX_BYTES: usize = 5;
const MESSAGE_BYTES_MAX: usize = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{message}")]
    Status { code: u8, message: String },
    #[error("a response is longer than 256 MiB")]
    TooLong,
}

#[derive(Clone)]
pub struct Channel {
    url: Uri,
    sender: SendRequest<Full<Bytes>>,
}

pub struct Responses {
    body: Incoming,
    buffer: BytesMut,
}

impl Channel {
    /// Without `tls`, it speaks plain HTTP/2.
    pub async fn connect(url: Uri, tls: Option<&SslConnector>, checks_name: bool) -> Result<Self> {
        let host = url.host().context("it has no host")?.trim_matches(['[', ']']);
        let connect = async {
            let socket =
                TcpStream::connect((host, url.port_u16().context("it has no port")?)).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = tls else { return handshake(socket).await };
            let session = tls.configure()?.verify_hostname(checks_name).into_ssl(host)?;
            let mut stream = SslStream::new(session, socket)?;
            let connected =
                Pin::new(&mut stream).connect().await.map_err(troika_runtime::tls::short_error);
            connected
                .context("no TLS connection; check the URL's scheme, --cacert, --cert and --key")?;
            handshake(stream).await
        };
        let sender = timeout(CONNECT_TIMEOUT, connect).await.context("it does not answer")??;
        Ok(Self { url, sender })
    }

    /// `method` is below `/etcdserverpb.`.
    pub async fn call(
        &self,
        method: &str,
        token: Option<&str>,
        message: &impl Message,
    ) -> Result<Responses> {
        let mut body = BytesMut::new();
        body.put_u8(0);
        body.put_u32(message.encoded_len().try_into()?);
        message.encode(&mut body)?;
        let mut request = Request::post(format!("{}etcdserverpb.{method}", self.url));
        request = request.header("content-type", "application/grpc").header("te", "trailers");
        if let Some(token) = token {
            request = request.header("token", token);
        }
        let sent = self.sender.clone().send_request(request.body(Full::new(body.freeze()))?);
        let response = timeout(SILENCE_TIMEOUT, sent).await.context("it does not answer")?;
        let (head, body) = response
            .context("it closed the connection; check the URL's scheme, --cert and --key")?
            .into_parts();
        ensure!(
            head.status.is_success(),
            "it answers with HTTP's {}, and not with gRPC",
            head.status
        );
        check_status(&head.headers).map(|()| Responses { body, buffer: BytesMut::new() })
    }
}

impl Responses {
    pub async fn next<M: Message + Default>(&mut self) -> Result<M> {
        loop {
            if let Some(&[_, length @ ..]) = self.buffer.first_chunk::<PREFIX_BYTES>() {
                let length = u32::from_be_bytes(length) as usize;
                ensure!(length <= MESSAGE_BYTES_MAX, CallError::TooLong);
                if self.buffer.len() >= PREFIX_BYTES + length {
                    self.buffer.advance(PREFIX_BYTES);
                    return Ok(M::decode(self.buffer.split_to(length).freeze())?);
                }
            }
            let frame =
                timeout(SILENCE_TIMEOUT, self.body.frame()).await.context("it does not answer")?;
            match frame.context("its response ended early")??.into_data() {
                Ok(data) => self.buffer.extend_from_slice(&data),
                Err(trailers) => trailers.trailers_ref().map_or(Ok(()), check_status)?,
            }
        }
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) =
        Builder::new(TokioExecutor::new()).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn check_status(headers: &HeaderMap) -> Result<()> {
    let code =
        headers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok()).unwrap_or(0);
    let message = headers.get("grpc-message").map_or(&[][..], |message| message.as_bytes());
    let message = troika_agent::terminal::sanitize(&percent_decode(message).decode_utf8_lossy());
    ensure!(code == 0, CallError::Status { code, message });
    Ok(())
}
