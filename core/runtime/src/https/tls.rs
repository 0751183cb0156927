//! TLS 1.2 and 1.3 for clients, with a certificate for each host name.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Context;
use openssl::ssl::{
    AlpnError, NameType, SniError, SslAcceptor, SslAcceptorBuilder, SslContext, SslContextBuilder,
    SslMethod, select_next_proto,
};
use troika_attest::certificates::KeyAndChain;

const PROTOCOLS: &[u8] = b"\x02h2\x08http/1.1";

/// A change holds from the next handshake on.
#[derive(Clone, Default)]
pub struct HostCertificates(Arc<RwLock<HashMap<String, SslContext>>>);

impl HostCertificates {
    pub fn set(&self, host: &str, identity: &KeyAndChain) -> anyhow::Result<()> {
        let context = builder(identity)?.build().into_context();
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(host.to_owned(), context);
        Ok(())
    }

    pub fn remove(&self, host: &str) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(host);
    }

    /// Whether TLS can be served with it at all.
    pub fn check(identity: &KeyAndChain) -> anyhow::Result<()> {
        builder(identity).map(drop)
    }

    fn get(&self, host: &str) -> Option<SslContext> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&host.to_ascii_lowercase())
            .cloned()
    }
}

/// `identity` is for every name that `hosts` lacks. Sessions resume by tickets, whose key lasts as
/// long as the acceptor.
pub fn acceptor(identity: &KeyAndChain, hosts: HostCertificates) -> anyhow::Result<SslAcceptor> {
    let mut tls = builder(identity)?;
    tls.set_servername_callback(move |session, _| {
        match session.servername(NameType::HOST_NAME).and_then(|name| hosts.get(name)) {
            Some(context) => session.set_ssl_context(&context).map_err(|_| SniError::ALERT_FATAL),
            None => Ok(()),
        }
    });
    Ok(tls.build())
}

fn builder(identity: &KeyAndChain) -> anyhow::Result<SslAcceptorBuilder> {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    present(&mut tls, identity)?;
    tls.set_alpn_select_callback(|_, offered| {
        select_next_proto(PROTOCOLS, offered).ok_or(AlpnError::NOACK)
    });
    Ok(tls)
}

pub(crate) fn present(tls: &mut SslContextBuilder, identity: &KeyAndChain) -> anyhow::Result<()> {
    let (own, issuers) = identity.chain.split_first().context("there is no certificate")?;
    tls.set_certificate(own)?;
    issuers.iter().try_for_each(|issuer| tls.add_extra_chain_cert(issuer.clone()))?;
    tls.set_private_key(&identity.key).context("the key does not match the certificate")?;
    tls.set_read_ahead(true);
    Ok(())
}

/// OpenSSL's reason, without its source locations.
pub(crate) fn brief(error: openssl::ssl::Error) -> anyhow::Error {
    let first = error.ssl_error().and_then(|stack| stack.errors().first());
    first
        .and_then(|first| first.reason())
        .map_or_else(|| anyhow::anyhow!("{error}"), anyhow::Error::msg)
}
