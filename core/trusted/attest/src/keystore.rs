//! A node's secrets for one start.

mod attestation;
mod ceremony;
mod obedience;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use serde::{Deserialize, Serialize};
use troika_api::{
    Compartments, ConfigHistory, Evidence, Identity, MembershipState, PublicKey, Release,
    SealingLevel,
};
use troika_platform::certificates::{self, KeyAndChain, Purpose};
use troika_platform::sealing::{self, Sealed};
use troika_platform::{ExchangeKey, Platform, SigningKey, random};
use troika_wire::epoch::{MemberKeys, NodeKey};
use troika_wire::term::Term;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol};

pub use self::attestation::is_imported_key;
pub use self::obedience::Authorized;
use crate::collateral::Supply;
use crate::examination::digest_of;
use crate::peers::Peers;
use crate::{ClusterConfig, Error, Secrets, Verifier};

pub struct Keystore {
    platform: Arc<dyn Platform>,
    pub verifier: Verifier,
    lasting: Lasting,
    /// Of `lasting`, as the agent has it.
    stored: Option<Digest>,
    /// The agent has a state that was sealed elsewhere. The node may yet be moved back, so that is
    /// kept until this one joins a cluster.
    pub is_displaced: bool,
    pub signing_key: SigningKey,
    pub exchange_key: ExchangeKey,
    tls_key: PKey<Private>,
    evidence: Evidence,
    collateral: Supply,
    peers: Peers,
    detours: BTreeMap<String, String>,
}

/// What a vault is opened with.
pub struct Beginning<'a> {
    pub sealed: Option<&'a Sealed>,
    /// Claims a node that is unclaimed.
    pub administrator: Option<PublicKey>,
    /// Makes the incarnation of a fresh salt.
    pub name_start: &'a mut dyn FnMut([u8; 16]) -> Result<Incarnation, troika_platform::Error>,
    pub release: Release,
    pub link_key: PublicKey,
    pub replica: Option<Compartments>,
    pub detours: BTreeMap<String, String>,
}

/// What outlives a restart. Counters never do.
#[derive(Serialize, Deserialize)]
struct Lasting {
    node_seed: [u8; 32],
    tls_key_der: Vec<u8>,
    /// Whom the node obeys until it is a member.
    claimer: Option<PublicKey>,
    /// The lowest security version that can unseal this. It follows the policy's, so an upgrade can
    /// be undone until the old version is revoked.
    version: u16,
    enrolment: Option<SealedMembership>,
}

/// The cluster that a node has joined, is about to join, or has left.
#[derive(Clone, Serialize, Deserialize)]
pub struct SealedMembership {
    /// While the latest term names this node.
    secrets: Option<Secrets>,
    pub lineage: ConfigHistory,
    pub government: ClusterConfig,
    certificate_chain_pem: Option<String>,
}

/// A node's place in one term.
#[derive(Clone)]
pub struct Member {
    pub node: NodeId,
    pub cluster: Digest,
    pub term: Term,
    pub roster: MemberKeys,
    pub secrets: Secrets,
}

impl Keystore {
    pub fn open(
        platform: Arc<dyn Platform>,
        verifier: Verifier,
        Beginning { sealed, administrator, name_start, release, link_key, replica, detours }: Beginning,
    ) -> Result<Self, Error> {
        let kept = Lasting::unseal(&*platform, sealed)?;
        let stored = kept.as_ref().map(Lasting::digest);
        let lasting = match kept {
            Some(kept) => kept,
            None => Lasting {
                node_seed: random()?,
                tls_key_der: certificates::generate_tls_key()?.private_key_to_der()?,
                claimer: administrator,
                version: platform.level().version,
                enrolment: None,
            },
        };
        let signing_key = SigningKey::from_seed(&lasting.node_seed)?;
        let tls_key = PKey::private_key_from_der(&lasting.tls_key_der)?;
        let (exchange_key, level) = (ExchangeKey::generate()?, platform.level());
        let identity = Identity {
            mode: platform.mode(),
            node_key: signing_key.public()?,
            incarnation: name_start(random()?)?,
            exchange_key: exchange_key.public()?,
            lasting_key: (level, lasting.key_at(&*platform, level)?.public()?),
            release,
            tls_key: tls_key.public_key_to_der()?,
            link_key,
            replica,
        };
        let digest = digest_of(&identity);
        let (signature, quote) = (signing_key.sign(digest)?, platform.quote(digest)?);
        Ok(Self {
            evidence: Evidence { identity, signature, quote, collateral: None },
            collateral: Supply::default(),
            peers: Peers::default(),
            is_displaced: sealed.is_some() && stored.is_none(),
            stored,
            platform,
            verifier,
            lasting,
            signing_key,
            tls_key,
            exchange_key,
            detours,
        })
    }

    /// Of the node's cluster. Its identity names the programs that this takes, so they start first.
    pub fn sealed_protocol(
        platform: &dyn Platform,
        sealed: Option<&Sealed>,
    ) -> Result<Option<Protocol>, Error> {
        let enrolment = Lasting::unseal(platform, sealed)?.and_then(|kept| kept.enrolment);
        Ok(enrolment.map(|enrolment| enrolment.lineage.charter.protocol))
    }

    /// An unclaimed node keeps nothing, so copies of it share no key.
    pub(crate) fn seal_changes(&mut self) -> Result<Option<Sealed>, Error> {
        let Lasting { claimer, version, enrolment, .. } = &mut self.lasting;
        if claimer.is_none() || (self.is_displaced && enrolment.is_none()) {
            return Ok(None);
        }
        let allowed =
            enrolment.as_ref().map_or(0, |one| one.government.statutes.policy.value.version_min);
        *version = allowed.min(self.platform.level().version).max(*version);
        let digest = Some(self.lasting.digest());
        if self.stored == digest {
            return Ok(None);
        }
        let sealed = sealing::seal_at(&*self.platform, self.lasting.version, &self.lasting)?;
        self.stored = digest;
        Ok(Some(sealed))
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn enrolment(&self) -> Option<&SealedMembership> {
        self.lasting.enrolment.as_ref()
    }

    pub fn standing(&self) -> MembershipState {
        let me = self.evidence.identity.node_key;
        match self.enrolment() {
            None if self.lasting.claimer.is_none() => MembershipState::Unclaimed,
            None => MembershipState::Claimed,
            Some(enrolment) if enrolment.secrets.is_some() => MembershipState::Member,
            Some(enrolment) if enrolment.lineage.has_named(&me) => MembershipState::Removed,
            Some(_) => MembershipState::Candidate,
        }
    }

    pub fn member(&self) -> Option<Member> {
        let SealedMembership { lineage, secrets, .. } = self.enrolment()?;
        Some(Member {
            node: lineage.term().id_of(&self.evidence.identity.node_key)?,
            cluster: lineage.cluster(),
            term: lineage.term().clone(),
            roster: lineage.verify()?,
            secrets: secrets.clone()?,
        })
    }

    pub fn node_key(&self) -> NodeKey {
        NodeKey::from_seed(&self.lasting.node_seed)
    }

    /// For a replica in the same program. One in a compartment of its own has its own.
    pub fn storage_secret(&self) -> MacKey {
        MacKey::new(&self.lasting.node_seed).derive("storage")
    }

    /// What the node shows until its cluster has a certificate.
    pub fn https_certificate(&self) -> Result<KeyAndChain, Error> {
        match self.enrolment().and_then(|enrolment| enrolment.certificate_chain_pem.as_ref()) {
            Some(chain_pem) => self.with_tls_key(chain_pem),
            None => Ok(certificates::self_signed(
                Purpose::LoopbackServer,
                "Troika",
                self.tls_key.clone(),
            )?),
        }
    }

    /// For a client that knows the node's key, and needs no authority.
    pub fn own_certificate(&self) -> Result<KeyAndChain, Error> {
        Ok(certificates::certify_own(&self.signing_key, self.tls_key.clone())?)
    }

    pub fn certify_link(&self, link_key: PublicKey) -> Result<Vec<u8>, Error> {
        Ok(certificates::certify_link(&self.signing_key, link_key)?)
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

impl Lasting {
    fn unseal(platform: &dyn Platform, sealed: Option<&Sealed>) -> Result<Option<Self>, Error> {
        match sealed.map(|sealed| sealing::unseal(platform, sealed)) {
            Some(Err(troika_platform::Error::SealedElsewhere)) => Ok(None),
            other => Ok(other.transpose()?),
        }
    }

    fn digest(&self) -> Digest {
        Digest::of("lasting", self)
    }

    /// It is not stored, so a leak of the sealed state by an earlier version does not give it.
    fn key_at(&self, platform: &dyn Platform, level: SealingLevel) -> Result<ExchangeKey, Error> {
        let seed = Digest::of("lasting-key", &(platform.sealing_key(level)?, self.node_seed));
        Ok(ExchangeKey::from_seed(&seed.0)?)
    }
}
