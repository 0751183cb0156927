//! Drawing a term's secret and receiving it. No secret is drawn before every node has been examined.

use std::time::SystemTime;

use troika_api::backup::RestoreKeys;
use troika_api::{
    AccessConfig, Administrator, ClusterSpec, ConfigHistory, Directory, Evidence, Genesis,
    Identity, Isolation, MembershipState, PublicKey, Rights, Versioned,
};
use troika_wire::epoch::EpochCertificate;
use troika_wire::level::LEVEL_MIN;
use troika_wire::term::Term;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use super::{Keystore, SealedMembership};
use crate::secrets::WrappedSecrets;
use crate::{ClusterConfig, Error, Secrets, Terms, TlsAndBackupConfig, policy};

impl Keystore {
    /// The same administrator may claim it again, having missed the answer.
    pub fn claim(&mut self, administrator: PublicKey) -> Result<(), Error> {
        let claimer = *self.lasting.claimer.get_or_insert(administrator);
        if claimer == administrator { Ok(()) } else { Err(Error::Claimed) }
    }

    /// The founder keeps nothing. It joins as the others do.
    pub fn found(
        &self,
        draft: ClusterSpec,
        administrator: PublicKey,
    ) -> Result<ConfigHistory, Error> {
        let ClusterSpec {
            administrator_name: name,
            mode,
            protocol,
            isolation,
            policy,
            members,
            ..
        } = draft;
        protocol.check_size(members.len())?;
        // There is no agreed time yet. The administrator has examined the same evidence.
        let terms = Terms { mode, isolation, policy: &policy };
        let nodes = self.examine_all(&members, terms, SystemTime::now())?;
        let settings = draft.settings.unwrap_or(protocol.usual_settings());
        protocol.check_settings(&settings)?;
        policy::validate(&policy, mode)?;
        if (protocol, isolation) == (Protocol::SplitBft, Isolation::Split) {
            policy::leaves_room_for_voters(&policy)?;
        }
        if !nodes.iter().any(|node| node.node_key == self.evidence.identity.node_key) {
            return Err(Error::NotNamed);
        }
        let inheritance = draft.inheritance.map(|blob| blob.decode::<RestoreKeys>());
        let inheritance = inheritance.transpose().or(Err(Error::Malformed("inheritance")))?;
        // A new cluster has no older release to go back to.
        let supported = nodes.iter().map(|node| node.release.level).min().unwrap_or_default();
        let level =
            inheritance.as_ref().map_or(supported, |inherited| inherited.level.max(LEVEL_MIN));
        if level > supported {
            return Err(Error::Level { needed: level, supported });
        }
        let government = ClusterConfig {
            level,
            statutes: AccessConfig {
                administrators: vec![Administrator {
                    name,
                    key: administrator,
                    role: Rights::Admin,
                }],
                recovery: None,
                policy: Versioned::first(policy),
                addresses: Versioned::first(draft.addresses),
            },
            restoring: inheritance.as_ref().map(|inherited| inherited.backup),
            ..ClusterConfig::default()
        };
        let secrets =
            Secrets::draw(inheritance.map(|inherited| inherited.keys), draft.owner_token)?;
        let first_term = WrappedSecrets { secrets, government }.wrap(&nodes, settings)?;
        Ok(ConfigHistory {
            charter: Genesis { mode, protocol, isolation, first_term },
            handovers: Vec::new(),
        })
    }

    /// The term of this government. `now` is the agreed time, which no one host can set.
    pub fn draw_term(
        &self,
        government: &ClusterConfig,
        members: &[Evidence],
        settings: Settings,
        owner_token: Option<Digest>,
        now: SystemTime,
    ) -> Result<Term, Error> {
        let Some(SealedMembership { secrets: Some(old), lineage, .. }) = self.enrolment() else {
            return Err(Error::NoMember);
        };
        let Genesis { mode, protocol, isolation, .. } = lineage.charter;
        protocol.check_size(members.len())?;
        let policy = &government.statutes.policy.value;
        let nodes = self.examine_all(members, Terms { mode, isolation, policy }, now)?;
        protocol.check_settings(&settings)?;
        let supported = nodes.iter().map(|node| node.release.level).min().unwrap_or_default();
        if government.level > supported {
            return Err(Error::Level { needed: government.level, supported });
        }
        let secrets =
            Secrets::draw(Some(old.data_keys.clone()), owner_token.unwrap_or(old.owner_token))?;
        // A term is kept for ever, and a node gets the rest by a vote.
        let government =
            ClusterConfig { possessions: TlsAndBackupConfig::default(), ..government.clone() };
        WrappedSecrets { secrets, government }.wrap(&nodes, settings)
    }

    pub fn join(
        &mut self,
        lineage: ConfigHistory,
        addresses: Directory,
        certificate_chain_pem: Option<String>,
    ) -> Result<(), Error> {
        if !matches!(self.standing(), MembershipState::Claimed | MembershipState::Candidate) {
            return Err(Error::AlreadyMember);
        }
        lineage.verify().ok_or(Error::Malformed("lineage"))?;
        let Genesis { mode, protocol, isolation, .. } = lineage.charter;
        protocol.check_settings(&lineage.term().settings)?;
        let own = &self.evidence.identity;
        if (mode, isolation) != (own.mode, own.isolation()) {
            return Err(Error::OtherKind { mode, isolation });
        }
        certificate_chain_pem.iter().try_for_each(|pem| self.with_tls_key(pem).map(drop))?;
        let mut government = ClusterConfig::default();
        government.statutes.addresses.value = addresses;
        self.enrol(SealedMembership { secrets: None, lineage, government, certificate_chain_pem })
    }

    /// Takes those that go on from its own lineage. Returns whether there were any.
    pub fn follow_handovers(&mut self, handovers: Vec<EpochCertificate>) -> Result<bool, Error> {
        let Some(mut enrolment) = self.enrolment().filter(|_| !handovers.is_empty()).cloned()
        else {
            return Ok(false);
        };
        let mut roster = enrolment.lineage.verify().ok_or(Error::Malformed("lineage"))?;
        let known = enrolment.lineage.handovers.len();
        for handover in handovers {
            let Some(next) = roster.after(&handover) else { break };
            roster = next;
            enrolment.lineage.handovers.push(handover);
        }
        let has_more = enrolment.lineage.handovers.len() > known;
        if has_more { self.enrol(enrolment).map(|()| true) } else { Ok(false) }
    }

    /// It stands until the first amendment, which comes before any other term.
    pub fn first_government(&self) -> Result<ClusterConfig, Error> {
        let term = &self.enrolment().ok_or(Error::NoMember)?.lineage.charter.first_term;
        let node = term.id_of(&self.evidence.identity.node_key).ok_or(Error::NoMember)?;
        let key_at = |level| self.lasting.key_at(&*self.platform, level);
        WrappedSecrets::unwrap(term, node, key_at).map(|dowry| dowry.government)
    }

    fn enrol(&mut self, mut enrolment: SealedMembership) -> Result<(), Error> {
        let term = enrolment.lineage.term();
        let key_at = |level| self.lasting.key_at(&*self.platform, level);
        let node = term.id_of(&self.evidence.identity.node_key);
        let dowry = node.map(|node| WrappedSecrets::unwrap(term, node, key_at)).transpose()?;
        enrolment.secrets = dowry.as_ref().map(|dowry| dowry.secrets.clone());
        let possessions = enrolment.government.possessions.clone();
        self.lasting.enrolment = Some(enrolment);
        if let Some(WrappedSecrets { government, .. }) = dowry {
            self.adopt(ClusterConfig { possessions, ..government });
        }
        Ok(())
    }

    fn examine_all<'a>(
        &self,
        members: &'a [Evidence],
        terms: Terms,
        now: SystemTime,
    ) -> Result<Vec<&'a Identity>, Error> {
        let mut nodes: Vec<&Identity> = Vec::new();
        for (id, member) in (0..).zip(members) {
            let examined = self.verifier.examine(member, terms, now);
            examined.map_err(|why| Error::Refused(NodeId(id), why))?;
            if nodes.iter().any(|other| other.node_key == member.identity.node_key) {
                return Err(Error::DuplicateNode);
            }
            nodes.push(&member.identity);
        }
        Ok(nodes)
    }
}
