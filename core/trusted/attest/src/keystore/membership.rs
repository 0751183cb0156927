//! Bootstrapping, joining and changing terms. A term's secret is generated only after every node's
//! evidence has been verified.

use std::time::SystemTime;

use troika_api::backup::RestoreKeys;
use troika_api::{
    AccessConfig, AddressBook, AdminRights, Administrator, ClusterSpec, ConfigHistory, Evidence,
    Genesis, Isolation, MembershipState, NodeIdentity, PublicKey, Versioned,
};
use troika_wire::epoch::EpochCertificate;
use troika_wire::level::{LEVEL_MIN, Level};
use troika_wire::term::Term;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use super::{Keystore, SealedMembership};
use crate::secrets::WrappedSecrets;
use crate::{
    AttestError, ClusterConfig, ClusterRequirements, Result, Secrets, TlsAndBackupConfig, policy,
};

/// Returns the highest level that all these nodes support, which must be at least `needed`.
pub fn check_level(members: &[Evidence], needed: Level) -> Result<Level> {
    let supported = members.iter().map(|one| one.identity.release.level).min().unwrap_or_default();
    if needed > supported { Err(AttestError::Level { needed, supported }) } else { Ok(supported) }
}

impl Keystore {
    /// The same administrator may claim the node again, in case the reply was lost.
    pub fn claim(&mut self, administrator: PublicKey) -> Result<()> {
        let claimer = *self.sealed_state.claimer.get_or_insert(administrator);
        if claimer == administrator { Ok(()) } else { Err(AttestError::Claimed) }
    }

    /// Stores nothing. The bootstrapping node then joins like the others.
    pub fn bootstrap(&self, spec: ClusterSpec, administrator: PublicKey) -> Result<ConfigHistory> {
        let ClusterSpec { mode, protocol, isolation, policy, members, .. } = spec;
        protocol.check_size(members.len())?;
        // There is no agreed time yet. The administrator has verified the same evidence.
        let requirements = ClusterRequirements { mode, isolation, policy: &policy };
        let nodes = self.verify_all(&members, requirements, SystemTime::now())?;
        let settings = spec.settings.unwrap_or(protocol.default_settings());
        protocol.check_settings(&settings)?;
        policy::validate(&policy, mode)?;
        if (protocol, isolation) == (Protocol::SplitBft, Isolation::Split) {
            policy::check_splitbft_measurements(&policy)?;
        }
        if !nodes.iter().any(|node| node.node_key == self.evidence.identity.node_key) {
            return Err(AttestError::NotNamed);
        }
        let restore_keys = spec.restore_keys.map(|blob| blob.decode::<RestoreKeys>());
        let restore_keys =
            restore_keys.transpose().or(Err(AttestError::Malformed("inheritance")))?;
        // A new cluster has no older release to go back to.
        let restored = restore_keys.as_ref().map(|keys| keys.level.max(LEVEL_MIN));
        let level =
            check_level(&members, restored.unwrap_or(0)).map(|all| restored.unwrap_or(all))?;
        let name = spec.administrator_name;
        let first = Administrator { name, key: administrator, role: AdminRights::Admin };
        let config = ClusterConfig {
            level,
            access: AccessConfig {
                administrators: vec![first],
                recovery: None,
                policy: Versioned::first(policy),
                addresses: Versioned::first(spec.addresses),
            },
            restoring: restore_keys.as_ref().map(|restored| restored.backup),
            ..ClusterConfig::default()
        };
        let secrets =
            Secrets::generate(restore_keys.map(|restored| restored.keys), spec.owner_token)?;
        let first_term = WrappedSecrets { secrets, config }.wrap(&nodes, settings)?;
        let genesis = Genesis { mode, protocol, isolation, first_term };
        Ok(ConfigHistory { genesis, handovers: Vec::new() })
    }

    /// Creates the term for `config`. `now` is the agreed time, which no single host can set.
    pub fn create_term(
        &self,
        config: &ClusterConfig,
        members: &[Evidence],
        settings: Settings,
        owner_token: Option<Digest>,
        now: SystemTime,
    ) -> Result<Term> {
        let Some(SealedMembership { secrets: Some(old), history, .. }) = self.membership() else {
            return Err(AttestError::NotMember);
        };
        let Genesis { mode, protocol, isolation, .. } = history.genesis;
        protocol.check_size(members.len())?;
        let policy = &config.access.policy.value;
        let nodes =
            self.verify_all(members, ClusterRequirements { mode, isolation, policy }, now)?;
        protocol.check_settings(&settings)?;
        check_level(members, config.level)?;
        let secrets =
            Secrets::generate(Some(old.data_keys.clone()), owner_token.unwrap_or(old.owner_token))?;
        // A term is stored permanently, so leave out what a node can get later by a voted read.
        let config =
            ClusterConfig { tls_and_backup: TlsAndBackupConfig::default(), ..config.clone() };
        WrappedSecrets { secrets, config }.wrap(&nodes, settings)
    }

    pub fn join(
        &mut self,
        history: ConfigHistory,
        addresses: AddressBook,
        certificate_chain_pem: Option<String>,
    ) -> Result<()> {
        if !matches!(self.membership_state(), MembershipState::Claimed | MembershipState::Candidate)
        {
            return Err(AttestError::AlreadyMember);
        }
        history.verify().ok_or(AttestError::Malformed("lineage"))?;
        let Genesis { mode, protocol, isolation, .. } = history.genesis;
        protocol.check_settings(&history.term().settings)?;
        let own = &self.evidence.identity;
        if (mode, isolation) != (own.mode, own.isolation()) {
            return Err(AttestError::OtherKind { mode, isolation });
        }
        certificate_chain_pem.iter().try_for_each(|pem| self.with_tls_key(pem).map(drop))?;
        let mut config = ClusterConfig::default();
        config.access.addresses.value = addresses;
        let membership = SealedMembership { secrets: None, history, config, certificate_chain_pem };
        self.set_membership(membership)
    }

    /// Applies the handovers that extend this node's config history. Returns whether there were
    /// any.
    pub fn apply_handovers(&mut self, handovers: Vec<EpochCertificate>) -> Result<bool> {
        let Some(mut membership) = self.membership().filter(|_| !handovers.is_empty()).cloned()
        else {
            return Ok(false);
        };
        let mut member_keys =
            membership.history.verify().ok_or(AttestError::Malformed("lineage"))?;
        let known = membership.history.handovers.len();
        for handover in handovers {
            let Some(next) = member_keys.next_term(&handover) else { break };
            member_keys = next;
            membership.history.handovers.push(handover);
        }
        let has_more = membership.history.handovers.len() > known;
        if has_more { self.set_membership(membership).map(|()| true) } else { Ok(false) }
    }

    /// This config applies until the first config update, which precedes any later term.
    pub fn initial_config(&self) -> Result<ClusterConfig> {
        let term = &self.membership().ok_or(AttestError::NotMember)?.history.genesis.first_term;
        let node = term.id_of(&self.evidence.identity.node_key).ok_or(AttestError::NotMember)?;
        let key_at = |level| self.sealed_state.key_at(&*self.platform, level);
        WrappedSecrets::unwrap(term, node, key_at).map(|unwrapped| unwrapped.config)
    }

    fn set_membership(&mut self, mut membership: SealedMembership) -> Result<()> {
        let term = membership.history.term();
        let key_at = |level| self.sealed_state.key_at(&*self.platform, level);
        let node = term.id_of(&self.evidence.identity.node_key);
        let unwrapped = node.map(|node| WrappedSecrets::unwrap(term, node, key_at)).transpose()?;
        membership.secrets = unwrapped.as_ref().map(|unwrapped| unwrapped.secrets.clone());
        let tls_and_backup = membership.config.tls_and_backup.clone();
        self.sealed_state.membership = Some(membership);
        if let Some(WrappedSecrets { config, .. }) = unwrapped {
            self.adopt_config(ClusterConfig { tls_and_backup, ..config });
        }
        Ok(())
    }

    fn verify_all<'a>(
        &self,
        members: &'a [Evidence],
        requirements: ClusterRequirements,
        now: SystemTime,
    ) -> Result<Vec<&'a NodeIdentity>> {
        let mut nodes: Vec<&NodeIdentity> = Vec::new();
        for (id, member) in (0..).zip(members) {
            let verified = self.verifier.appraise(member, requirements, now);
            verified.map_err(|why| AttestError::Refused(NodeId(id), why))?;
            if nodes.iter().any(|other| other.node_key == member.identity.node_key) {
                return Err(AttestError::DuplicateNode);
            }
            nodes.push(&member.identity);
        }
        Ok(nodes)
    }
}
