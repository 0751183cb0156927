//! TLS 1.2 and 1.3 for clients, with a certificate for each host name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use openssl::ssl::{
    AlpnError, NameType, SniError, Ssl, SslAcceptor, SslAcceptorBuilder, SslContext, SslMethod,
    SslSessionCacheMode, SslVerifyMode, select_next_proto,
};
use troika_platform::certificates::KeyAndChain;
use troika_runtime::tls::set_identity;

const PROTOCOLS: &[u8] = b"\x02h2\x08http/1.1";
const SESSIONS_MAX: i32 = 1024;

/// Whether each host name asks its clients for a certificate. The empty name stands for all others.
type AskingHosts = HashMap<String, bool>;

/// Certificates by host name. A change applies from the next handshake on.
#[derive(Clone, Default)]
pub struct HostCertificates {
    contexts: Arc<RwLock<HashMap<String, SslContext>>>,
    asking: Arc<RwLock<Arc<AskingHosts>>>,
}

impl HostCertificates {
    /// Matches every name that has no certificate of its own.
    pub const ANY: &str = "*";

    pub fn set(&self, host: &str, identity: &KeyAndChain) -> anyhow::Result<()> {
        let context = builder(identity)?.build().into_context();
        self.contexts
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(host.to_owned(), context);
        Ok(())
    }

    pub fn remove(&self, host: &str) {
        self.contexts.write().unwrap_or_else(PoisonError::into_inner).remove(host);
    }

    pub fn set_asking(&self, hosts: AskingHosts) {
        if *self.asking() != hosts {
            *self.asking.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(hosts);
        }
    }

    fn asking(&self) -> Arc<AskingHosts> {
        self.asking.read().unwrap_or_else(PoisonError::into_inner).clone()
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
        let all = self.contexts.read().unwrap_or_else(PoisonError::into_inner);
        all.get(&host.to_ascii_lowercase()).or(all.get(Self::ANY)).cloned()
    }
}

#[derive(Clone)]
pub struct Acceptor {
    identity: KeyAndChain,
    hosts: HostCertificates,
    always_asks: bool,
    current: RefCell<(Arc<AskingHosts>, SslAcceptor)>,
}

/// `identity` is served for every name that `hosts` lacks.
pub fn acceptor(identity: &KeyAndChain, hosts: HostCertificates) -> anyhow::Result<Acceptor> {
    Acceptor::new(identity, hosts, false)
}

/// For a port that asks every client for a certificate.
pub fn acceptor_for_certificates(
    identity: &KeyAndChain,
    hosts: HostCertificates,
) -> anyhow::Result<Acceptor> {
    Acceptor::new(identity, hosts, true)
}

impl Acceptor {
    fn new(
        identity: &KeyAndChain,
        hosts: HostCertificates,
        always_asks: bool,
    ) -> anyhow::Result<Self> {
        let asking = Arc::new(AskingHosts::from([(String::new(), always_asks)]));
        let current = RefCell::new((asking.clone(), build(identity, hosts.clone(), asking)?));
        Ok(Self { identity: identity.clone(), hosts, always_asks, current })
    }

    /// A resumed session is not asked for a certificate. So when the hosts that ask change, this
    /// starts over with a new key for the tickets.
    pub(crate) fn new_session(&self) -> anyhow::Result<Ssl> {
        let (mut current, asking) = (self.current.borrow_mut(), self.hosts.asking());
        if !self.always_asks && !Arc::ptr_eq(&current.0, &asking) {
            *current = (asking.clone(), build(&self.identity, self.hosts.clone(), asking)?);
        }
        Ok(Ssl::new(current.1.context())?)
    }
}

fn build(
    identity: &KeyAndChain,
    hosts: HostCertificates,
    asking: Arc<AskingHosts>,
) -> anyhow::Result<SslAcceptor> {
    let mut tls = builder(identity)?;
    // For clients without tickets. Bounded, because sessions outlive their connections' accounts.
    tls.set_session_cache_size(SESSIONS_MAX);
    if asking.values().any(|asks| *asks) {
        // Each session would hold a chain of its client's choosing.
        tls.set_session_cache_mode(SslSessionCacheMode::OFF);
    }
    tls.set_servername_callback(move |session, _| {
        let name = session.servername(NameType::HOST_NAME).unwrap_or_default();
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        if asking.get(&name).or(asking.get("")) == Some(&true) {
            // The client may go on without one. The handler checks what it gives.
            session.set_verify_callback(SslVerifyMode::PEER, |_, _| true);
        }
        match hosts.get(&name) {
            Some(context) => session.set_ssl_context(&context).map_err(|_| SniError::ALERT_FATAL),
            None => Ok(()),
        }
    });
    Ok(tls.build())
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
