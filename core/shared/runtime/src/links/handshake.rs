//! How a TCP connection becomes a link.
//!
//! After the preamble comes TLS 1.3, with certificates signed by the two node keys. Then each side
//! repeats the preamble, names the term and shows its evidence, and each says whether it accepts
//! the other's. So nothing reaches an incarnation that has not been examined.

use std::pin::Pin;

use anyhow::{Context, anyhow, ensure};
use openssl::pkey::{Id, PKey, Public};
use openssl::ssl::{Ssl, SslContext, SslVerifyMode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use troika_control::start_config::{AttestationRequest, AttestationResult, StartConfig, Verdict};
use troika_control::{Compartments, Evidence};
use troika_platform::certificates::KeyAndChain;
use troika_wire::codec::WIRE_FORMAT;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, NodeId, ReplicaContext};

use super::budget::PeerBudget;
use super::{EXECUTION_CHANNEL, Gate, TROXY_CHANNEL};
use crate::multiplexer::{self, HANDSHAKE_TIMEOUT, PATIENCE};
use crate::tls::{self, Connection, brief};
use crate::{frames, sockets};

/// What all links of a compartment have in common.
pub struct Mesh {
    pub(super) seat: ReplicaContext,
    /// For each of the other nodes.
    pub(super) budgets: Vec<PeerBudget>,
    lineage: Digest,
    keys: Vec<PKey<Public>>,
    tls: SslContext,
    gate: Gate,
}

impl Mesh {
    pub fn new(briefing: &StartConfig, own: &KeyAndChain, gate: Gate) -> anyhow::Result<Self> {
        let mut tls = tls::internal(own)?;
        // Names and dates say nothing here. `identify` checks who signed the certificate.
        tls.set_verify_callback(
            SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
            |_, _| true,
        );
        let keys = briefing
            .roster
            .keys()
            .iter()
            .map(|key| PKey::public_key_from_raw_bytes(&key.0, Id::ED25519));
        let (keys, lineage) = (keys.collect::<Result<_, _>>()?, briefing.roster.lineage());
        let seat = briefing.seat();
        let budgets = seat.others().map(|_| PeerBudget::among(seat.members.size() - 1)).collect();
        Ok(Self { seat, budgets, lineage, keys, tls: tls.build(), gate })
    }

    /// Whether the trusted part lets the replica open its files.
    pub async fn may_open_data(&self) -> anyhow::Result<bool> {
        Ok(matches!(
            self.gate.ask(AttestationRequest::MayOpenData).await?,
            AttestationResult::MayOpenData(true)
        ))
    }

    pub(super) async fn dial(&self, peer: NodeId, channel: u8) -> anyhow::Result<Connection> {
        let address = &self.gate.address(peer).await?;
        let handshake = async {
            let mut connection = self.wrap(multiplexer::dial(address, channel).await?)?;
            Pin::new(&mut connection).connect().await.map_err(brief)?;
            ensure!(self.identify(&connection)? == peer, "another member answers there");
            self.greet(&mut connection, peer, channel).await?;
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
            self.greet(&mut connection, peer, channel).await?;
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
        let mut members = self.seat.members.nodes().zip(&self.keys);
        let signer = members.find(|(_, key)| certificate.verify(key).unwrap_or(false));
        // A failed verification leaves errors behind, which the next TLS call would take as its own.
        drop(openssl::error::ErrorStack::get());
        signer.map(|(node, _)| node).context("its certificate is not signed by a member")
    }

    async fn greet(
        &self,
        connection: &mut Connection,
        peer: NodeId,
        channel: u8,
    ) -> anyhow::Result<()> {
        let hello = (WIRE_FORMAT, channel, self.lineage);
        frames::send(connection, &(hello, self.gate.own_evidence().await?)).await?;
        let (theirs, evidence): (_, Box<Evidence>) = frames::receive(connection).await?;
        ensure!(hello == theirs, "it is in another cluster or term");

        let named = key_for(channel, evidence.identity.link_key, evidence.identity.replica);
        let certificate = connection.ssl().peer_certificate().context("it has no certificate")?;
        ensure!(
            certificate.public_key()?.raw_public_key()? == named.0,
            "its evidence is for another key"
        );

        let verdict = self.gate.examine(peer, evidence).await?;
        frames::send(connection, &verdict).await?;
        let theirs: Verdict = frames::receive(connection).await?;
        self.gate.ask(AttestationRequest::Note(peer, theirs.clone())).await?;
        verdict.map_err(|why| anyhow!("node {peer} is refused: {why}"))?;
        theirs.map_err(|why| anyhow!("node {peer} refuses this node: {why}"))
    }
}

/// No program can pass for another of its node, nor a later start for the one that was examined.
fn key_for(channel: u8, trusted: PublicKey, siblings: Option<Compartments>) -> PublicKey {
    match (channel, siblings) {
        (TROXY_CHANNEL, _) | (_, None) => trusted,
        (EXECUTION_CHANNEL, Some(Compartments { replica, .. })) => replica.link_key,
        (_, Some(Compartments { replica, splitbft })) => {
            splitbft.map_or(replica.link_key, |orderers| orderers.broker)
        }
    }
}

#[cfg(test)]
mod tests {
    use troika_control::{CompartmentIdentity, OrderingCompartments};

    use super::*;

    #[test]
    fn a_broker_speaks_only_to_brokers() {
        let sibling = |byte| CompartmentIdentity { enclave: None, link_key: PublicKey([byte; 32]) };
        let orderers = OrderingCompartments {
            preparation: sibling(3),
            confirmation: sibling(4),
            broker: PublicKey([5; 32]),
        };
        let split = |splitbft| Some(Compartments { replica: sibling(2), splitbft });
        let speakers =
            |siblings| [0, 1, 2].map(|channel| key_for(channel, PublicKey([1; 32]), siblings).0[0]);
        let layouts = [None, split(None), split(Some(orderers))];
        assert_eq!(layouts.map(speakers), [[1, 1, 1], [1, 2, 2], [1, 2, 5]]);
    }
}
