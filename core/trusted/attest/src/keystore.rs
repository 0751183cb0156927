//! The keystore: a node's keys, identity and cluster membership, and the part of them that is
//! sealed.

mod attestation;
mod authorization;
mod membership;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use serde::{Deserialize, Serialize};
use troika_api::{
    Compartments, ConfigHistory, Evidence, MembershipState, NodeIdentity, PublicKey, Release,
    SealingLevel,
};
use troika_platform::certificates::CertificatePurpose::LoopbackServer;
use troika_platform::certificates::{self, KeyAndChain};
use troika_platform::sealing::{self, Sealed};
use troika_platform::{ExchangeKey, Platform, PlatformError, SigningKey, random};
use troika_wire::epoch::{MemberKeys, NodeKey};
use troika_wire::term::Term;
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol};

use crate::Result;

pub use self::attestation::is_imported_key;
pub use self::authorization::AuthorizedCommand;
pub use self::membership::check_level;
use crate::collateral::CollateralState;
use crate::peers::PeerVerdicts;
use crate::verification::identity_digest;
use crate::{AttestError, ClusterConfig, EvidenceVerifier, Secrets};

pub struct Keystore {
    platform: Arc<dyn Platform>,
    pub verifier: EvidenceVerifier,
    sealed_state: SealedState,
    /// The digest of the sealed state that the agent has stored.
    stored: Option<Digest>,
    /// The agent holds a state that was sealed on another machine. The node may be moved back, so
    /// that state is not overwritten until this node joins a cluster.
    pub is_sealed_elsewhere: bool,
    pub signing_key: SigningKey,
    pub exchange_key: ExchangeKey,
    tls_key: PKey<Private>,
    evidence: Evidence,
    collateral: CollateralState,
    peers: PeerVerdicts,
    address_overrides: BTreeMap<String, String>,
}

/// The arguments of [`Keystore::open`].
pub struct KeystoreOptions<'a> {
    pub sealed: Option<&'a Sealed>,
    /// Claims the node, if it is unclaimed.
    pub administrator: Option<PublicKey>,
    /// Derives the incarnation from a fresh salt.
    pub new_incarnation: &'a mut dyn FnMut([u8; 16]) -> Result<Incarnation, PlatformError>,
    pub release: Release,
    pub link_key: PublicKey,
    pub replica: Option<Compartments>,
    pub address_overrides: BTreeMap<String, String>,
}

/// The state that survives a restart. Trusted counters never do.
#[derive(Serialize, Deserialize)]
struct SealedState {
    node_seed: [u8; 32],
    tls_key_der: Vec<u8>,
    /// The administrator whose commands the node accepts until it is a member.
    claimer: Option<PublicKey>,
    /// The lowest security version that can unseal this state. It follows the policy's minimum, so
    /// an upgrade can be undone until the old version is revoked.
    version: u16,
    membership: Option<SealedMembership>,
}

/// The cluster that a node has joined, is about to join, or has left.
#[derive(Clone, Serialize, Deserialize)]
pub struct SealedMembership {
    /// Present while the latest term includes this node.
    secrets: Option<Secrets>,
    pub history: ConfigHistory,
    pub config: ClusterConfig,
    certificate_chain_pem: Option<String>,
}

/// A node's id, keys and secrets in one term.
#[derive(Clone)]
pub struct Member {
    pub node: NodeId,
    pub cluster: Digest,
    pub term: Term,
    pub member_keys: MemberKeys,
    pub secrets: Secrets,
}

impl Keystore {
    pub fn open(
        platform: Arc<dyn Platform>,
        verifier: EvidenceVerifier,
        options: KeystoreOptions,
    ) -> Result<Self> {
        let KeystoreOptions { sealed, release, link_key, replica, address_overrides, .. } = options;
        let kept = SealedState::unseal(&*platform, sealed)?;
        let stored = kept.as_ref().map(SealedState::digest);
        let sealed_state = match kept {
            Some(kept) => kept,
            None => SealedState {
                node_seed: random()?,
                tls_key_der: certificates::generate_tls_key()?.private_key_to_der()?,
                claimer: options.administrator,
                version: platform.level().version,
                membership: None,
            },
        };
        let signing_key = SigningKey::from_seed(&sealed_state.node_seed)?;
        let tls_key = PKey::private_key_from_der(&sealed_state.tls_key_der)?;
        let (exchange_key, level) = (ExchangeKey::generate()?, platform.level());
        let identity = NodeIdentity {
            mode: platform.mode(),
            node_key: signing_key.public()?,
            incarnation: (options.new_incarnation)(random()?)?,
            exchange_key: exchange_key.public()?,
            persistent_key: (level, sealed_state.key_at(&*platform, level)?.public()?),
            release,
            tls_key: tls_key.public_key_to_der()?,
            link_key,
            replica,
        };
        let digest = identity_digest(&identity);
        let (signature, quote) = (signing_key.sign(digest)?, platform.quote(digest)?);
        Ok(Self {
            evidence: Evidence { identity, signature, quote, collateral: None },
            collateral: CollateralState::default(),
            peers: PeerVerdicts::default(),
            is_sealed_elsewhere: sealed.is_some() && stored.is_none(),
            stored,
            platform,
            verifier,
            sealed_state,
            signing_key,
            tls_key,
            exchange_key,
            address_overrides,
        })
    }

    /// The protocol of the node's cluster. It is needed before the keystore opens, because the
    /// node's identity names the protocol's compartments, which therefore start first.
    pub fn sealed_protocol(
        platform: &dyn Platform,
        sealed: Option<&Sealed>,
    ) -> Result<Option<Protocol>> {
        let membership = SealedState::unseal(platform, sealed)?.and_then(|kept| kept.membership);
        Ok(membership.map(|membership| membership.history.genesis.protocol))
    }

    /// An unclaimed node seals nothing, so clones of it share no key.
    pub(crate) fn seal_changes(&mut self) -> Result<Option<Sealed>> {
        let SealedState { claimer, version, membership, .. } = &mut self.sealed_state;
        if claimer.is_none() || (self.is_sealed_elsewhere && membership.is_none()) {
            return Ok(None);
        }
        let allowed =
            membership.as_ref().map_or(0, |one| one.config.access.policy.value.version_min);
        *version = allowed.min(self.platform.level().version).max(*version);
        let digest = Some(self.sealed_state.digest());
        if self.stored == digest {
            return Ok(None);
        }
        let sealed =
            sealing::seal_at(&*self.platform, self.sealed_state.version, &self.sealed_state)?;
        self.stored = digest;
        Ok(Some(sealed))
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn membership(&self) -> Option<&SealedMembership> {
        self.sealed_state.membership.as_ref()
    }

    pub fn membership_state(&self) -> MembershipState {
        let me = self.evidence.identity.node_key;
        match self.membership() {
            None if self.sealed_state.claimer.is_none() => MembershipState::Unclaimed,
            None => MembershipState::Claimed,
            Some(membership) if membership.secrets.is_some() => MembershipState::Member,
            Some(membership) if membership.history.ever_included(&me) => MembershipState::Removed,
            Some(_) => MembershipState::Candidate,
        }
    }

    pub fn member(&self) -> Option<Member> {
        let SealedMembership { history, secrets, .. } = self.membership()?;
        Some(Member {
            node: history.term().id_of(&self.evidence.identity.node_key)?,
            cluster: history.cluster(),
            term: history.term().clone(),
            member_keys: history.verify()?,
            secrets: secrets.clone()?,
        })
    }

    pub fn node_key(&self) -> NodeKey {
        NodeKey::from_seed(&self.sealed_state.node_seed)
    }

    /// For a replica in the same program. A replica in a separate compartment has its own secret.
    pub fn storage_secret(&self) -> MacKey {
        MacKey::new(&self.sealed_state.node_seed).derive("storage")
    }

    /// The certificate that the node serves until its cluster has one.
    pub fn https_certificate(&self) -> Result<KeyAndChain> {
        match self.membership().and_then(|membership| membership.certificate_chain_pem.as_ref()) {
            Some(chain_pem) => self.with_tls_key(chain_pem),
            None => Ok(certificates::self_signed(LoopbackServer, "Troika", self.tls_key.clone())?),
        }
    }

    /// A certificate for a client that knows the node's key and needs no CA.
    pub fn own_certificate(&self) -> Result<KeyAndChain> {
        Ok(certificates::certify_tls_key(&self.signing_key, self.tls_key.clone())?)
    }

    pub fn certify_link(&self, link_key: PublicKey) -> Result<Vec<u8>> {
        Ok(certificates::certify_link(&self.signing_key, link_key)?)
    }

    fn with_tls_key(&self, chain_pem: &str) -> Result<KeyAndChain> {
        let chain = X509::stack_from_pem(chain_pem.as_bytes()).unwrap_or_default();
        let certified = chain.first().and_then(|leaf| leaf.public_key().ok());
        match certified.is_some_and(|key| key.public_eq(&self.tls_key)) {
            true => Ok(KeyAndChain { key: self.tls_key.clone(), chain }),
            false => Err(AttestError::WrongCertificate),
        }
    }
}

impl SealedState {
    fn unseal(platform: &dyn Platform, sealed: Option<&Sealed>) -> Result<Option<Self>> {
        match sealed.map(|sealed| sealing::unseal(platform, sealed)) {
            Some(Err(PlatformError::SealedElsewhere)) => Ok(None),
            other => Ok(other.transpose()?),
        }
    }

    fn digest(&self) -> Digest {
        Digest::of("lasting", self)
    }

    /// The key is derived and not stored, so an earlier version that leaks the sealed state does
    /// not reveal it.
    fn key_at(&self, platform: &dyn Platform, level: SealingLevel) -> Result<ExchangeKey> {
        let seed = Digest::of("lasting-key", &(platform.sealing_key(level)?, self.node_seed));
        Ok(ExchangeKey::from_seed(&seed.0)?)
    }
}
