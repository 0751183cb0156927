//! A node's secrets for one start, and the signed commands that add to them.

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use serde::{Deserialize, Serialize};
use troika_api::control::Sealed;
use troika_api::{Charter, Command, Evidence, Identity, PublicKey, SignedCommand, WrappedSecret};
use troika_wire::codec::{decode, encode};
use troika_wire::epoch::{NodeKey, Roster};
use troika_wire::{Incarnation, MacKey, Membership, NodeId, Seat};

use crate::certificates::{self, KeyAndChain, Purpose};
use crate::keys::{ExchangeKey, is_signed_by};
use crate::platform::report_of;
use crate::{Error, Platform, SigningKey, cipher, random, verify_evidence};

const SEALED_MAGIC: &[u8; 6] = b"TROIKA";
const SEALED_FORMAT: u16 = 1;

pub struct Vault {
    lasting: Lasting,
    sealing_key: [u8; 32],
    node_key: SigningKey,
    tls_key: PKey<Private>,
    exchange_key: ExchangeKey,
    evidence: Evidence,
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
    secret: [u8; 32],
    certificate_chain_pem: String,
}

impl Enrolment {
    pub fn cluster_key(&self) -> MacKey {
        MacKey::new(&self.secret)
    }
}

/// All that an incarnation's stages are made from. It must be used once, as counters start at zero.
pub struct Outfit {
    pub seat: Seat,
    pub roster: Roster,
    pub enrolment: Enrolment,
    pub node_key: NodeKey,
    /// The replica's. Each node has its own.
    pub storage_key: MacKey,
}

impl Vault {
    pub fn open(
        platform: &impl Platform,
        administrator: PublicKey,
        sealed: Option<&Sealed>,
    ) -> Result<Self, Error> {
        let sealing_key = platform.sealing_key()?;
        let lasting = match sealed {
            Some(sealed) => unseal(&sealing_key, sealed)?,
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
        };
        let report = report_of(&identity);
        let evidence = Evidence {
            identity,
            signature: node_key.sign(report)?,
            quote: platform.quote(report)?,
        };
        Ok(Self { lasting, sealing_key, node_key, tls_key, exchange_key, evidence })
    }

    pub fn seal(&self) -> Result<Sealed, Error> {
        let header = [&SEALED_MAGIC[..], &SEALED_FORMAT.to_be_bytes()].concat();
        let hidden = cipher::encrypt(&self.sealing_key, &header, &encode(&self.lasting))?;
        Ok(Sealed([header, hidden].concat()))
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn enrolment(&self) -> Option<&Enrolment> {
        self.lasting.enrolment.as_ref()
    }

    /// Self-signed until the node has joined a cluster.
    pub fn https_certificate(&self) -> Result<KeyAndChain, Error> {
        match self.enrolment() {
            Some(enrolment) => self.with_tls_key(&enrolment.certificate_chain_pem),
            None => {
                certificates::self_signed(Purpose::LoopbackServer, "Troika", self.tls_key.clone())
            }
        }
    }

    /// A fresh key for peer links, vouched for by the node key, which stays here.
    pub fn link_certificate(&self) -> Result<KeyAndChain, Error> {
        let key = SigningKey::generate()?.0;
        let certificate =
            certificates::issue(Purpose::PeerLink, "link", &key, &self.node_key.0, None)?;
        Ok(KeyAndChain { key, chain: vec![certificate] })
    }

    pub fn authorize(
        &self,
        SignedCommand { command, signature }: SignedCommand,
    ) -> Result<Command, Error> {
        let signed = is_signed_by(&self.lasting.administrator, command.digest(), &signature);
        if signed { Ok(command) } else { Err(Error::NotAdministrator) }
    }

    pub fn found(&self, charter: &Charter) -> Result<Vec<WrappedSecret>, Error> {
        if self.find_place(charter)? != NodeId(0) {
            return Err(Error::NotFounder);
        }
        let (secret, context) = (random::<32>()?, charter.digest());
        let wrap = |identity: &Identity| {
            let key = self.exchange_key.agree(&identity.exchange_key, context)?;
            cipher::encrypt(&key, &[], &secret).map(WrappedSecret)
        };
        charter.members.iter().map(|member| wrap(&member.identity)).collect()
    }

    /// Returns false if this very charter has been joined already.
    pub fn join(
        &mut self,
        charter: Charter,
        wrapped: &WrappedSecret,
        certificate_chain_pem: String,
    ) -> Result<bool, Error> {
        if self.enrolment().is_some_and(|enrolment| enrolment.charter == charter) {
            return Ok(false);
        }
        let node = self.find_place(&charter)?;
        let key =
            self.exchange_key.agree(&charter.members[0].identity.exchange_key, charter.digest())?;
        let secret = cipher::decrypt(&key, &[], &wrapped.0).and_then(|bytes| bytes.try_into().ok());
        let secret = secret.ok_or(Error::WrongSecret)?;
        self.with_tls_key(&certificate_chain_pem)?;
        self.lasting.enrolment = Some(Enrolment { node, charter, secret, certificate_chain_pem });
        Ok(true)
    }

    pub fn outfit(&self) -> Result<Option<Outfit>, Error> {
        let Some(enrolment) = self.enrolment().cloned() else { return Ok(None) };
        let Enrolment { node: me, charter, .. } = &enrolment;
        let node_keys: Vec<_> =
            charter.members.iter().map(|member| member.identity.node_key.0).collect();
        let roster = Roster::new(charter.digest(), &node_keys)?;
        let (incarnation, members) =
            (self.evidence.identity.incarnation, roster.genesis().members().clone());
        Ok(Some(Outfit {
            seat: Seat { me: *me, incarnation, members, settings: charter.settings },
            node_key: NodeKey::from_seed(&self.lasting.node_seed),
            storage_key: MacKey::new(&self.lasting.node_seed).derive("storage"),
            roster,
            enrolment,
        }))
    }

    fn find_place(&self, charter: &Charter) -> Result<NodeId, Error> {
        if self.enrolment().is_some() {
            return Err(Error::AlreadyMember);
        }
        charter.settings.validate()?;
        Membership::check_size(charter.members.len())?;
        let identities = || charter.members.iter().map(|member| &member.identity);
        for member in &charter.members {
            verify_evidence(member, charter.mode)?;
            if identities().filter(|other| other.node_key == member.identity.node_key).count() > 1 {
                return Err(Error::DuplicateNode);
            }
        }
        let own = (0..).zip(identities()).find(|(_, one)| **one == self.evidence.identity);
        own.map(|(id, _)| NodeId(id)).ok_or(Error::NotNamed)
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

fn unseal(key: &[u8; 32], Sealed(bytes): &Sealed) -> Result<Lasting, Error> {
    let (header, hidden) =
        bytes.split_at_checked(SEALED_MAGIC.len() + 2).ok_or(Error::Unsealable)?;
    if let Some(&[high, low]) = header.strip_prefix(SEALED_MAGIC)
        && let format = u16::from_be_bytes([high, low])
        && format > SEALED_FORMAT
    {
        return Err(Error::NewerFormat(format));
    }
    let plain = cipher::decrypt(key, header, hidden);
    plain.and_then(|plain| decode(&plain).ok()).ok_or(Error::Unsealable)
}

#[cfg(test)]
mod tests;
