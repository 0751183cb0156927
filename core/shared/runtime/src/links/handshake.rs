//! The handshake that turns a TCP connection into a link.
//!
//! After the preamble comes TLS 1.3, with certificates signed by the two node keys. Then each side
//! repeats the preamble, names the term and presents its evidence, and each says whether it accepts
//! the other's. So nothing is sent to an incarnation that has not been verified.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use openssl::pkey::{Id, PKey, Public};
use openssl::ssl::{Ssl, SslContext, SslVerifyMode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_openssl::SslStream;
use troika_control::start_config::{AttestationRequest, AttestationVerdict, StartConfig};
use troika_control::{Compartments, Evidence};
use troika_platform::SigningKey;
use troika_platform::certificates::KeyAndChain;
use troika_wire::codec::WIRE_FORMAT;
use troika_wire::term::PublicKey;
use troika_wire::{Digest, NodeId, ReplicaContext};

use super::budget::PeerBudget;
use super::{AttestationClient, AttestationRequests, EXECUTION_CHANNEL, TROXY_CHANNEL};
use crate::multiplexer::{self, HANDSHAKE_TIMEOUT, LINK_TIMEOUT};
use crate::tls::{self, TlsConnection, short_error};
use crate::{frames, sockets};

/// The state shared by all links of a compartment.
pub struct Mesh {
    pub(super) context: ReplicaContext,
    /// One for each of the other nodes.
    pub(super) budgets: Vec<PeerBudget>,
    history_digest: Digest,
    keys: Vec<PKey<Public>>,
    tls: SslContext,
    pub attestation: AttestationClient,
}

impl Mesh {
    /// The links wait until the caller serves their attestation requests.
    pub fn new(
        start_config: &StartConfig,
        link_key: &SigningKey,
        link_certificate: &[u8],
    ) -> anyhow::Result<(Arc<Self>, AttestationRequests)> {
        let mut tls = tls::internal(&KeyAndChain::for_link(link_key, link_certificate)?)?;
        // Names and dates are irrelevant here. `identify` checks who signed the certificate.
        let mode = SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT;
        tls.set_verify_callback(mode, |_, _| true);
        let parse = |key: &PublicKey| PKey::public_key_from_raw_bytes(&key.0, Id::ED25519);
        let keys = start_config.member_keys.keys().iter().map(parse).collect::<Result<_, _>>()?;
        let history_digest = start_config.member_keys.history_digest();
        let context = start_config.context();
        let budgets =
            context.others().map(|_| PeerBudget::new(context.members.size() - 1)).collect();
        let (attestation, requests) = AttestationClient::new();
        let mesh = Self { context, budgets, history_digest, keys, tls: tls.build(), attestation };
        Ok((Arc::new(mesh), requests))
    }

    pub(super) async fn dial(&self, peer: NodeId, channel: u8) -> anyhow::Result<TlsConnection> {
        let address = &self.attestation.address(peer).await?;
        let handshake = async {
            let mut connection = self.wrap(multiplexer::dial(address, channel).await?)?;
            Pin::new(&mut connection).connect().await.map_err(short_error)?;
            ensure!(self.identify(&connection)? == peer, "another member answers there");
            self.attest(&mut connection, peer, channel).await?;
            Ok(connection)
        };
        let connection = timeout(HANDSHAKE_TIMEOUT, handshake).await.context("it does not answer");
        connection.flatten().with_context(|| address.clone())
    }

    pub(super) async fn accept(
        &self,
        stream: TcpStream,
        channel: u8,
    ) -> anyhow::Result<(NodeId, TlsConnection)> {
        let handshake = async {
            let mut connection = self.wrap(stream)?;
            let accepted = Pin::new(&mut connection).accept().await;
            accepted.map_err(short_error).context("bad TLS handshake")?;
            let peer = self.identify(&connection)?;
            self.attest(&mut connection, peer, channel).await?;
            Ok((peer, connection))
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await.context("no handshake")?
    }

    fn wrap(&self, stream: TcpStream) -> anyhow::Result<TlsConnection> {
        sockets::tune(&stream, LINK_TIMEOUT);
        Ok(SslStream::new(Ssl::new(&self.tls)?, stream)?)
    }

    fn identify(&self, connection: &TlsConnection) -> anyhow::Result<NodeId> {
        let certificate = connection.ssl().peer_certificate().context("it has no certificate")?;
        let mut members = self.context.members.nodes().zip(&self.keys);
        let signer = members.find(|(_, key)| certificate.verify(key).unwrap_or(false));
        troika_platform::clear_openssl_errors();
        signer.map(|(node, _)| node).context("its certificate is not signed by a member")
    }

    async fn attest(
        &self,
        connection: &mut TlsConnection,
        peer: NodeId,
        channel: u8,
    ) -> anyhow::Result<()> {
        let hello = (WIRE_FORMAT, channel, self.history_digest);
        frames::send(connection, &(hello, self.attestation.own_evidence().await?)).await?;
        let (theirs, evidence): (_, Box<Evidence>) = frames::receive(connection).await?;
        ensure!(hello == theirs, "it is in another cluster or term");

        let named = key_for(channel, evidence.identity.link_key, evidence.identity.replica);
        let certificate = connection.ssl().peer_certificate().context("it has no certificate")?;
        let presented = certificate.public_key()?.raw_public_key()?;
        ensure!(presented == named.0, "its evidence is for another key");

        let verdict = self.attestation.verify(peer, evidence).await?;
        frames::send(connection, &verdict).await?;
        let theirs: AttestationVerdict = frames::receive(connection).await?;
        self.attestation.request(AttestationRequest::RecordVerdict(peer, theirs.clone())).await?;
        verdict.map_err(|why| anyhow!("node {peer} is refused: {why}"))?;
        theirs.map_err(|why| anyhow!("node {peer} refuses this node: {why}"))
    }
}

/// The link key expected on a channel. It keeps a program from impersonating another program of its
/// node, and a later incarnation from impersonating the verified one.
fn key_for(channel: u8, trusted: PublicKey, compartments: Option<Compartments>) -> PublicKey {
    match (channel, compartments) {
        (TROXY_CHANNEL, _) | (_, None) => trusted,
        (EXECUTION_CHANNEL, Some(others)) => others.link_key,
        (_, Some(others)) => others.splitbft.map_or(others.link_key, |ordering| ordering.broker),
    }
}

#[cfg(test)]
mod tests {
    use troika_control::{CompartmentIdentity, OrderingCompartments};

    use super::*;

    #[test]
    fn a_broker_key_is_accepted_only_on_ordering_channels() {
        let identity =
            |byte| CompartmentIdentity { enclave: None, link_key: PublicKey([byte; 32]) };
        let ordering = OrderingCompartments {
            preparation: identity(3),
            confirmation: identity(4),
            broker: PublicKey([5; 32]),
        };
        let split =
            |splitbft| Some(Compartments { enclave: None, link_key: PublicKey([2; 32]), splitbft });
        let keys = |compartments| {
            [0, 1, 2].map(|channel| key_for(channel, PublicKey([1; 32]), compartments).0[0])
        };
        let layouts = [None, split(None), split(Some(ordering))];
        assert_eq!(layouts.map(keys), [[1, 1, 1], [1, 2, 2], [1, 2, 5]]);
    }
}
