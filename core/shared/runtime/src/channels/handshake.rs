//! How two compartments of one node come to trust a loopback connection.
//!
//! TLS 1.3 gives them a secret. Each then has the platform vouch, to the other alone, that it
//! holds that secret and which link key it has. A host in the middle would hold two secrets.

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
use troika_platform::certificates::{Purpose, generate_tls_key, self_signed};
use troika_platform::{Enclave, HostSecrets, Native, Platform, Role};
use troika_wire::Digest;
use troika_wire::codec::WIRE_FORMAT;
use troika_wire::term::PublicKey;

use super::{Connection, Socket};
use crate::multiplexer::{self, Call, dropped};
use crate::tls::{self, brief};
use crate::{Line, frames};

/// A stranger's call holds up the one behind it for so long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A compartment's dealings with one other.
pub struct Pairing {
    platform: Arc<dyn Platform>,
    link_key: PublicKey,
    pub(super) other: Role,
    tls: SslContext,
    /// Every duct must lead to the same start of the other.
    sibling: OnceLock<CompartmentIdentity>,
}

impl Pairing {
    pub fn new(
        platform: Arc<dyn Platform>,
        link_key: PublicKey,
        other: Role,
    ) -> anyhow::Result<Arc<Self>> {
        let tls =
            tls::internal(&self_signed(Purpose::PeerLink, "duct", generate_tls_key()?)?)?.build();
        Ok(Arc::new(Self { platform, link_key, other, tls, sibling: OnceLock::new() }))
    }

    /// Where either end is the broker. The host can play that part, so nothing may rest on it.
    pub fn on_host(launch: &Launch, link_key: PublicKey, other: Role) -> anyhow::Result<Arc<Self>> {
        let secrets = HostSecrets { sealing: [0; 32], siblings: launch.broker_secret };
        Self::new(Arc::new(Native { role: launch.role, secrets }), link_key, other)
    }

    /// Known once a duct is open.
    pub fn sibling(&self) -> Option<CompartmentIdentity> {
        self.sibling.get().copied()
    }

    pub(super) async fn dial(&self, port: u16, channel: u8) -> anyhow::Result<Connection> {
        let stream =
            multiplexer::dial(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), channel).await?;
        let mut connection = SslStream::new(Ssl::new(&self.tls)?, Socket::Polled(stream))?;
        Pin::new(&mut connection).connect().await.map_err(brief)?;
        self.greet(connection, channel).await
    }

    pub(super) async fn answer(&self, mut line: Line) -> anyhow::Result<Connection> {
        loop {
            let Call { stream, address, .. } =
                line.calls.recv().await.context("the port is closed")?;
            let handshake = async {
                stream.set_nodelay(true)?;
                let socket = Socket::Polled(TcpStream::from_std(stream)?);
                let mut connection = SslStream::new(Ssl::new(&self.tls)?, socket)?;
                Pin::new(&mut connection).accept().await.map_err(brief)?;
                self.greet(connection, line.channel).await
            };
            match timeout(HANDSHAKE_TIMEOUT, handshake).await.context("no handshake").flatten() {
                Ok(connection) => return Ok(connection),
                Err(error) => dropped(address, &error),
            }
        }
    }

    async fn greet(&self, mut connection: Connection, channel: u8) -> anyhow::Result<Connection> {
        let mut secret = [0; 32];
        connection.ssl().export_keying_material(&mut secret, "EXPORTER-troika-duct", None)?;
        let claim = |role: Role, link_key: PublicKey| {
            Digest::of(
                "duct",
                &(WIRE_FORMAT, secret, channel, self.platform.mode(), role, link_key),
            )
        };
        frames::send(&mut connection, &self.platform.target()?).await?;
        let target: Vec<u8> = frames::receive(&mut connection).await?;
        let voucher = self.platform.vouch(&target, claim(self.platform.role(), self.link_key))?;
        frames::send(&mut connection, &(self.link_key, voucher)).await?;

        let (link_key, voucher): (_, Vec<u8>) = frames::receive(&mut connection).await?;
        let enclave = self.platform.check_voucher(&voucher, claim(self.other, link_key))?;
        let make = |enclave: Enclave| (enclave.signer, enclave.version, enclave.is_debug);
        ensure!(
            enclave.map(make) == self.platform.enclave().map(make)
                && enclave.is_none_or(|enclave| enclave.product == self.other as u16),
            "it is not the {} enclave of this one's signer and version",
            self.other
        );
        let sibling = CompartmentIdentity { enclave, link_key };
        ensure!(*self.sibling.get_or_init(|| sibling) == sibling, "it is another start");
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::{LocalSet, spawn_local};

    use super::*;
    use crate::{Multiplexer, listen};

    fn pairing(role: Role, other: Role, secret: u8, link_key: u8) -> Arc<Pairing> {
        let secrets = HostSecrets { sealing: [0; 32], siblings: [secret; 32] };
        Pairing::new(Arc::new(Native { role, secrets }), PublicKey([link_key; 32]), other).unwrap()
    }

    #[tokio::test]
    async fn only_one_start_of_the_right_sibling_gets_a_duct() {
        let test = async {
            let (listener, mut switchboard) =
                (listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap(), Multiplexer::default());
            let (port, replica) = (
                listener.local_addr().unwrap().port(),
                pairing(Role::Replica, Role::Trusted, 1, 1),
            );
            let [first, second] = [0, 1].map(|channel| {
                let (replica, line) = (replica.clone(), switchboard.add_line(channel));
                spawn_local(async move { replica.answer(line).await })
            });
            spawn_local(switchboard.operate(listener));

            let trusted =
                |secret, link_key| pairing(Role::Trusted, Role::Replica, secret, link_key);
            assert!(trusted(9, 2).dial(port, 0).await.is_err());
            // It takes the replica for what it is, but is not what the replica wants.
            pairing(Role::Replica, Role::Replica, 1, 2).dial(port, 0).await.unwrap();
            for (channel, answering, link_keys) in [(0, first, &[3][..]), (1, second, &[4, 3])] {
                let mut last = None;
                for link_key in link_keys {
                    last = Some(trusted(1, *link_key).dial(port, channel).await.unwrap());
                }
                frames::send(&mut last.unwrap(), &"from the last").await.unwrap();
                let heard: String =
                    frames::receive(&mut answering.await.unwrap().unwrap()).await.unwrap();
                assert_eq!(
                    (&*heard, replica.sibling().unwrap().link_key.0),
                    ("from the last", [3; 32])
                );
            }
        };
        LocalSet::new().run_until(test).await;
    }
}
