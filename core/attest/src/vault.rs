//! A node's secrets for one start, and the signed commands that add to them.

mod attestation;
mod ceremony;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use serde::{Deserialize, Serialize};
use troika_api::control::Sealed;
use troika_api::{
    Charter, Command, Evidence, Identity, PolicyOrder, PublicKey, Sibling, Signature, SignedCommand,
};
use troika_platform::certificates::{self, KeyAndChain, Purpose};
use troika_platform::{ExchangeKey, Platform, SigningKey, is_signed_by, random, sealing};
use troika_wire::epoch::NodeKey;
use troika_wire::{Incarnation, MacKey, NodeId};

pub use self::attestation::is_imported_key;
use crate::collateral::Supply;
use crate::examination::digest_of;
use crate::peers::Peers;
use crate::{Error, Verifier};

pub struct Vault {
    platform: Arc<dyn Platform>,
    verifier: Verifier,
    lasting: Lasting,
    node_key: SigningKey,
    tls_key: PKey<Private>,
    exchange_key: ExchangeKey,
    /// A charter's secret comes from it, so that founding twice gives the same one.
    founding_key: MacKey,
    evidence: Evidence,
    collateral: Supply,
    peers: Peers,
}

/// What outlives a restart. Counters never do.
#[derive(Serialize, Deserialize)]
struct Lasting {
    administrator: PublicKey,
    node_seed: [u8; 32],
    tls_key_der: Vec<u8>,
    enrolment: Option<Enrolment>,
}

/// The cluster that a node has joined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolment {
    pub node: NodeId,
    pub charter: Charter,
    in_force: PolicyOrder,
    /// The charter's policy has none.
    policy_signature: Option<Signature>,
    secret: [u8; 32],
    certificate_chain_pem: String,
}

impl Enrolment {
    pub fn cluster_key(&self) -> MacKey {
        MacKey::new(&self.secret)
    }

    fn policy_order(&self) -> Option<SignedCommand> {
        let signature = self.policy_signature?;
        Some(SignedCommand { command: Command::SetPolicy(self.in_force.clone()), signature })
    }
}

impl Vault {
    pub fn open(
        platform: Arc<dyn Platform>,
        verifier: Verifier,
        administrator: PublicKey,
        sealed: Option<&Sealed>,
        link_key: PublicKey,
        replica: Option<Sibling>,
    ) -> Result<Self, Error> {
        let lasting = match sealed {
            Some(sealed) => sealing::unseal(&*platform, sealed)?,
            None => {
                let tls_key_der = certificates::generate_tls_key()?.private_key_to_der()?;
                Lasting { administrator, node_seed: random()?, tls_key_der, enrolment: None }
            }
        };
        let node_key = SigningKey::from_seed(&lasting.node_seed)?;
        let tls_key = PKey::private_key_from_der(&lasting.tls_key_der)?;
        let exchange_key = ExchangeKey::generate()?;
        let identity = Identity {
            mode: platform.mode(),
            node_key: node_key.public()?,
            incarnation: Incarnation(random()?),
            exchange_key: exchange_key.public()?,
            tls_key: tls_key.public_key_to_der()?,
            link_key,
            replica,
        };
        let digest = digest_of(&identity);
        let (signature, quote) = (node_key.sign(digest)?, platform.quote(digest)?);
        Ok(Self {
            evidence: Evidence { identity, signature, quote, collateral: None },
            collateral: Supply::default(),
            peers: Peers::default(),
            founding_key: MacKey::new(&random()?),
            platform,
            verifier,
            lasting,
            node_key,
            tls_key,
            exchange_key,
        })
    }

    pub fn seal(&self) -> Result<Sealed, Error> {
        Ok(sealing::seal(&*self.platform, &self.lasting)?)
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn enrolment(&self) -> Option<&Enrolment> {
        self.lasting.enrolment.as_ref()
    }

    pub fn node_key(&self) -> NodeKey {
        NodeKey::from_seed(&self.lasting.node_seed)
    }

    /// For a replica in the same program. One in a compartment of its own has its own.
    pub fn storage_key(&self) -> MacKey {
        MacKey::new(&self.lasting.node_seed).derive("storage")
    }

    /// Self-signed until the node has joined a cluster.
    pub fn https_certificate(&self) -> Result<KeyAndChain, Error> {
        match self.enrolment() {
            Some(enrolment) => self.with_tls_key(&enrolment.certificate_chain_pem),
            None => Ok(certificates::self_signed(
                Purpose::LoopbackServer,
                "Troika",
                self.tls_key.clone(),
            )?),
        }
    }

    pub fn certify_link(&self, link_key: PublicKey) -> Result<Vec<u8>, Error> {
        Ok(certificates::certify_link(&self.node_key, link_key)?)
    }

    pub fn authorize<'a>(&self, signed: &'a SignedCommand) -> Result<&'a Command, Error> {
        let SignedCommand { command, signature } = signed;
        let holds = is_signed_by(&self.lasting.administrator, command.digest(), signature);
        if holds { Ok(command) } else { Err(Error::NotAdministrator) }
    }

    fn with_tls_key(&self, chain_pem: &str) -> Result<KeyAndChain, Error> {
        let chain = X509::stack_from_pem(chain_pem.as_bytes()).unwrap_or_default();
        let certified = chain.first().and_then(|leaf| leaf.public_key().ok());
        match certified.is_some_and(|key| key.public_eq(&self.tls_key)) {
            true => Ok(KeyAndChain { key: self.tls_key.clone(), chain }),
            false => Err(Error::WrongCertificate),
        }
    }
}
