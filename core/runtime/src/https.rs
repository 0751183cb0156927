//! An HTTPS server: OpenSSL for TLS 1.2 and 1.3, hyper for HTTP/1.1.

use std::convert::Infallible;
use std::error::Error;
use std::net::TcpListener;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Context;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use openssl::ssl::{Ssl, SslAcceptor, SslContextBuilder, SslMethod};
use tokio::io::{copy, sink};
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use troika_attest::certificates::KeyAndChain;

use crate::{sockets, throttle};

const CONNECTIONS_MAX: usize = 16_384;
const HEAD_BYTES_MAX: usize = 64 * 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the next request's head to come, and for the client to take more of a response.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const LINGER: Duration = Duration::from_secs(5);

pub(crate) fn present(tls: &mut SslContextBuilder, identity: &KeyAndChain) -> anyhow::Result<()> {
    let (own, issuers) = identity.chain.split_first().context("there is no certificate")?;
    tls.set_certificate(own)?;
    issuers.iter().try_for_each(|issuer| tls.add_extra_chain_cert(issuer.clone()))?;
    tls.set_private_key(&identity.key).context("the key does not match the certificate")?;
    tls.set_read_ahead(true);
    Ok(())
}

pub fn acceptor(identity: &KeyAndChain) -> anyhow::Result<SslAcceptor> {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    present(&mut tls, identity)?;
    Ok(tls.build())
}

pub async fn serve<B, F>(
    listener: TcpListener,
    tls: SslAcceptor,
    respond: impl Fn(Request<Incoming>) -> F + Clone + 'static,
) -> anyhow::Result<()>
where
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    F: Future<Output = Response<B>> + 'static,
{
    sockets::accept(listener, CONNECTIONS_MAX, |stream, address, permit| {
        let (tls, respond) = (tls.clone(), respond.clone());
        spawn_local(async move {
            if let Err(error) = converse(stream, &tls, respond).await {
                throttle::warn(format_args!("dropped client {address}: {error:#}"));
            }
            drop(permit);
        });
    })
    .await
}

async fn converse<B, F>(
    stream: TcpStream,
    tls: &SslAcceptor,
    respond: impl Fn(Request<Incoming>) -> F,
) -> anyhow::Result<()>
where
    B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    F: Future<Output = Response<B>>,
{
    sockets::tune(&stream, IDLE_TIMEOUT);
    // Load balancers connect and hang up to see whether the port is open. That is no error.
    if !matches!(timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut [0])).await, Ok(Ok(1))) {
        return Ok(());
    }
    let mut stream = SslStream::new(Ssl::new(tls.context())?, stream)?;
    let handshake = timeout(HANDSHAKE_TIMEOUT, Pin::new(&mut stream).accept()).await;
    handshake.context("no TLS handshake")?.map_err(brief).context("bad TLS handshake")?;

    let service = service_fn(|request| {
        let response = respond(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let ending = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(HEAD_BYTES_MAX)
        // One buffer makes one TLS record and one system call of a head and its body.
        .writev(false)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await;
    if let Some(error) = ending.err().filter(hyper::Error::is_parse) {
        return Err(error).context("bad HTTP");
    }
    // Closing on unread input resets the connection, and the client would lose a refusal that was
    // sent before its body had arrived.
    timeout(LINGER, copy(stream.get_mut(), &mut sink())).await.ok();
    Ok(())
}

/// OpenSSL's reason, without its source locations.
pub(crate) fn brief(error: openssl::ssl::Error) -> anyhow::Error {
    let first = error.ssl_error().and_then(|stack| stack.errors().first());
    first
        .and_then(|first| first.reason())
        .map_or_else(|| anyhow::anyhow!("{error}"), anyhow::Error::msg)
}
