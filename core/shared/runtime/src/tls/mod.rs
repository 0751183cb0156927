//! TLS setup shared by all connections.

mod established;

use anyhow::Context;
use openssl::ssl::{SslContext, SslContextBuilder, SslMethod, SslSessionCacheMode, SslVersion};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use troika_platform::certificates::KeyAndChain;

pub use self::established::Established;

pub type TlsConnection = SslStream<TcpStream>;

/// The context for connections between Troika's programs, which authenticate after the handshake.
pub(crate) fn internal(own: &KeyAndChain) -> anyhow::Result<SslContextBuilder> {
    let mut tls = SslContext::builder(SslMethod::tls())?;
    set_identity(&mut tls, own)?;
    tls.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    tls.set_ciphersuites("TLS_AES_128_GCM_SHA256")?;
    tls.set_session_cache_mode(SslSessionCacheMode::OFF);
    tls.set_num_tickets(0)?;
    Ok(tls)
}

pub fn set_identity(tls: &mut SslContextBuilder, identity: &KeyAndChain) -> anyhow::Result<()> {
    let (own, issuers) = identity.chain.split_first().context("there is no certificate")?;
    tls.set_certificate(own)?;
    issuers.iter().try_for_each(|issuer| tls.add_extra_chain_cert(issuer.clone()))?;
    tls.set_private_key(&identity.key).context("the key does not match the certificate")?;
    tls.set_read_ahead(true);
    Ok(())
}

/// OpenSSL's reason, without its source locations.
pub fn short_error(error: openssl::ssl::Error) -> anyhow::Error {
    let first = error.ssl_error().and_then(|stack| stack.errors().first());
    first
        .and_then(|first| first.reason())
        .map_or_else(|| anyhow::anyhow!("{error}"), anyhow::Error::msg)
}
