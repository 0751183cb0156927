//! Authenticates a loopback connection between two compartments of one node.
//!
//! TLS 1.3 gives them a shared secret. Each then proves by local attestation that it holds this
//! secret, and which link key it has. A host in the middle would hold two different secrets.

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use openssl::ssl::{Ssl, SslContext};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use troika_control::CompartmentIdentity;
use troika_control::messages::Launch;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};
use troika_platform::{CompartmentRole, Enclave, HostSecrets, Native, Platform};
use troika_wire::Digest;
use troika_wire::codec::WIRE_FORMAT;
use troika_wire::term::PublicKey;

use super::{Connection, Socket};
use crate::multiplexer::{self, IncomingConnection, log_dropped};
use crate::tls::{self, short_error};
use crate::{ChannelListener, frames};

/// The longest that an unknown caller can delay the next connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens and authenticates the channels between this compartment and one other.
pub struct Pairing {
    platform: Arc<dyn Platform>,
    link_key: PublicKey,
    pub(super) other: CompartmentRole,
    tls: SslContext,
    /// Every channel must lead to the same instance of the other compartment.
    peer_identity: OnceLock<CompartmentIdentity>,
}

impl Pairing {
    pub fn new(
        platform: Arc<dyn Platform>,
        link_key: PublicKey,
        other: CompartmentRole,
    ) -> anyhow::Result<Arc<Self>> {
        let own = self_signed(CertificatePurpose::PeerLink, "duct", generate_tls_key()?)?;
        let tls = tls::internal(&own)?.build();
        Ok(Arc::new(Self { platform, link_key, other, tls, peer_identity: OnceLock::new() }))
    }

    /// For channels to or from the broker. The host can impersonate it, so nothing may rely on
    /// them.
    pub fn on_host(
        launch: &Launch,
        link_key: PublicKey,
        other: CompartmentRole,
    ) -> anyhow::Result<Arc<Self>> {
        let secrets = HostSecrets { sealing: [0; 32], local_attestation: launch.broker_secret };
        Self::new(Arc::new(Native { role: launch.role, secrets }), link_key, other)
    }

    /// Known once a channel is open.
    pub fn peer_identity(&self) -> Option<CompartmentIdentity> {
        self.peer_identity.get().copied()
    }

    pub(super) async fn dial(&self, port: u16, channel: u8) -> anyhow::Result<Connection> {
        let stream =
            multiplexer::dial(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), channel).await?;
        let mut connection = SslStream::new(Ssl::new(&self.tls)?, Socket::Polled(stream))?;
        Pin::new(&mut connection).connect().await.map_err(short_error)?;
        self.authenticate(connection, channel).await
    }

    pub(super) async fn accept(&self, mut listener: ChannelListener) -> anyhow::Result<Connection> {
        loop {
            let IncomingConnection { stream, address, .. } =
                listener.incoming.recv().await.context("the port is closed")?;
            let handshake = async {
                stream.set_nodelay(true)?;
                let socket = Socket::Polled(TcpStream::from_std(stream)?);
                let mut connection = SslStream::new(Ssl::new(&self.tls)?, socket)?;
                Pin::new(&mut connection).accept().await.map_err(short_error)?;
                self.authenticate(connection, listener.channel).await
            };
            match timeout(HANDSHAKE_TIMEOUT, handshake).await.context("no handshake").flatten() {
                Ok(connection) => return Ok(connection),
                Err(error) => log_dropped(address, &error),
            }
        }
    }

    async fn authenticate(
        &self,
        mut connection: Connection,
        channel: u8,
    ) -> anyhow::Result<Connection> {
        let mut secret = [0; 32];
        connection.ssl().export_keying_material(&mut secret, "EXPORTER-troika-duct", None)?;
        let mode = self.platform.mode();
        let claim = |role: CompartmentRole, link_key: PublicKey| {
            Digest::of("duct", &(WIRE_FORMAT, secret, channel, mode, role, link_key))
        };
        frames::send(&mut connection, &self.platform.target()?).await?;
        let target: Vec<u8> = frames::receive(&mut connection).await?;
        let report =
            self.platform.local_report(&target, claim(self.platform.role(), self.link_key))?;
        frames::send(&mut connection, &(self.link_key, report)).await?;

        let (link_key, report): (_, Vec<u8>) = frames::receive(&mut connection).await?;
        let enclave = self.platform.verify_local_report(&report, claim(self.other, link_key))?;
        let signing_identity =
            |enclave: Enclave| (enclave.signer, enclave.version, enclave.is_debug);
        ensure!(
            enclave.map(signing_identity) == self.platform.enclave().map(signing_identity)
                && enclave.is_none_or(|enclave| enclave.product == self.other as u16),
            "it is not the {} enclave of this one's signer and version",
            self.other
        );
        let peer_identity = CompartmentIdentity { enclave, link_key };
        ensure!(
            *self.peer_identity.get_or_init(|| peer_identity) == peer_identity,
            "it is a different instance of that compartment"
        );
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{LocalSet, spawn_local};

    use super::*;
    use crate::{Multiplexer, listen};

    fn pairing(
        role: CompartmentRole,
        other: CompartmentRole,
        secret: u8,
        link_key: u8,
    ) -> Arc<Pairing> {
        let secrets = HostSecrets { sealing: [0; 32], local_attestation: [secret; 32] };
        Pairing::new(Arc::new(Native { role, secrets }), PublicKey([link_key; 32]), other).unwrap()
    }

    #[tokio::test]
    async fn only_one_instance_of_the_expected_compartment_gets_a_channel() {
        let test = async {
            let (listener, mut multiplexer) =
                (listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap(), Multiplexer::default());
            let (port, replica) = (
                listener.local_addr().unwrap().port(),
                pairing(CompartmentRole::Replica, CompartmentRole::Trusted, 1, 1),
            );
            let [first, second] = [0, 1].map(|channel| {
                let (replica, listener) = (replica.clone(), multiplexer.add_listener(channel));
                spawn_local(async move { replica.accept(listener).await })
            });
            spawn_local(multiplexer.serve(listener));

            let trusted = |secret, link_key| {
                pairing(CompartmentRole::Trusted, CompartmentRole::Replica, secret, link_key)
            };
            assert!(trusted(9, 2).dial(port, 0).await.is_err());
            // The dialer accepts the replica, but the replica rejects the dialer's role.
            pairing(CompartmentRole::Replica, CompartmentRole::Replica, 1, 2)
                .dial(port, 0)
                .await
                .unwrap();
            for (channel, accepting, link_keys) in [(0, first, &[3][..]), (1, second, &[4, 3])] {
                let mut last = None;
                for link_key in link_keys {
                    last = Some(trusted(1, *link_key).dial(port, channel).await.unwrap());
                }
                frames::send(&mut last.unwrap(), &"from the last").await.unwrap();
                let received: String =
                    frames::receive(&mut accepting.await.unwrap().unwrap()).await.unwrap();
                assert_eq!(
                    (&*received, replica.peer_identity().unwrap().link_key.0),
                    ("from the last", [3; 32])
                );
            }
        };
        LocalSet::new().run_until(test).await;
    }
}
