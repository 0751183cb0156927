//! TLS 1.2 and 1.3 for clients, with a certificate for each host name.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use openssl::ssl::{
    AlpnError, NameType, SniError, SslAcceptor, SslAcceptorBuilder, SslContext, SslMethod,
    SslSessionCacheMode, select_next_proto,
};
use troika_platform::certificates::KeyAndChain;
use troika_runtime::tls::set_identity;

const PROTOCOLS: &[u8] = b"\x02h2\x08http/1.1";
const SESSIONS_MAX: i32 = 1024;

/// Certificates by host name. A change applies from the next handshake on.
#[derive(Clone, Default)]
pub struct HostCertificates(Arc<RwLock<HashMap<String, SslContext>>>);

impl HostCertificates {
    /// Matches every name that has no certificate of its own.
    pub const ANY: &str = "*";

    pub fn set(&self, host: &str, identity: &KeyAndChain) -> anyhow::Result<()> {
        let context = builder(identity)?.build().into_context();
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(host.to_owned(), context);
        Ok(())
    }

    pub fn remove(&self, host: &str) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(host);
    }

    /// Checks that the key and chain can be used for TLS.
    pub fn check(identity: &KeyAndChain) -> anyhow::Result<()> {
        builder(identity).map(drop)
    }

    /// The public half, in DER, of the key that `host` is served with, unless that is the node's own.
    pub fn key_of(&self, host: &str) -> Option<Vec<u8>> {
        self.get(host)?.private_key()?.public_key_to_der().ok()
    }

    fn get(&self, host: &str) -> Option<SslContext> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        all.get(&host.to_ascii_lowercase()).or(all.get(Self::ANY)).cloned()
    }
}

/// `identity` is served for every name that `hosts` lacks. Sessions resume by tickets, whose key
/// lasts as long as the acceptor.
pub fn acceptor(identity: &KeyAndChain, hosts: HostCertificates) -> anyhow::Result<SslAcceptor> {
    let mut tls = builder_with_hosts(identity, hosts)?;
    // For clients without tickets. Bounded, because sessions outlive their connections' accounts.
    tls.set_session_cache_size(SESSIONS_MAX);
    Ok(tls.build())
}

/// For a port that asks for client certificates. It keeps no sessions, because each would hold a
/// chain of the client's choosing.
pub fn acceptor_for_certificates(
    identity: &KeyAndChain,
    hosts: HostCertificates,
) -> anyhow::Result<SslAcceptor> {
    let mut tls = builder_with_hosts(identity, hosts)?;
    tls.set_session_cache_mode(SslSessionCacheMode::OFF);
    Ok(tls.build())
}

fn builder_with_hosts(
    identity: &KeyAndChain,
    hosts: HostCertificates,
) -> anyhow::Result<SslAcceptorBuilder> {
    let mut tls = builder(identity)?;
    tls.set_servername_callback(move |session, _| {
        match hosts.get(session.servername(NameType::HOST_NAME).unwrap_or_default()) {
            Some(context) => session.set_ssl_context(&context).map_err(|_| SniError::ALERT_FATAL),
            None => Ok(()),
        }
    });
    Ok(tls)
}

fn builder(identity: &KeyAndChain) -> anyhow::Result<SslAcceptorBuilder> {
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    set_identity(&mut tls, identity)?;
    // OpenSSL resumes no session that may have a client certificate without one.
    tls.set_session_id_context(b"troika")?;
    tls.set_alpn_select_callback(|_, offered| {
        select_next_proto(PROTOCOLS, offered).ok_or(AlpnError::NOACK)
    });
    Ok(tls)
}
