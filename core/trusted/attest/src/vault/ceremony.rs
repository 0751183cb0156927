//! Drawing a term's secret and receiving it. No secret is drawn before every node has been examined.

use std::time::SystemTime;

use troika_api::backup::Inheritance;
use troika_api::{
    Administrator, Charter, Dated, Directory, Draft, Evidence, Identity, Isolation, Lineage,
    PublicKey, Rights, Standing, Statutes,
};
use troika_wire::epoch::EpochCertificate;
use troika_wire::level::LEVEL_MIN;
use troika_wire::term::Term;
use troika_wire::{Digest, NodeId, Protocol, Settings};

use super::{Enrolment, Vault};
use crate::dowry::Dowry;
use crate::{Error, Government, Possessions, Secrets, Terms, policy};

impl Vault {
    /// The same administrator may claim it again, having missed the answer.
    pub fn claim(&mut self, administrator: PublicKey) -> Result<(), Error> {
        let claimer = *self.lasting.claimer.get_or_insert(administrator);
        if claimer == administrator { Ok(()) } else { Err(Error::Claimed) }
    }

    /// The founder keeps nothing. It joins as the others do.
    pub fn found(&self, draft: Draft, administrator: PublicKey) -> Result<Lineage, Error> {
        let Draft { administrator_name: name, mode, protocol, isolation, policy, members, .. } =
            draft;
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
        let inheritance = draft.inheritance.map(|blob| blob.decode::<Inheritance>());
        let inheritance = inheritance.transpose().or(Err(Error::Malformed("inheritance")))?;
        // A new cluster has no older release to go back to.
        let supported = nodes.iter().map(|node| node.release.level).min().unwrap_or_default();
        let level =
            inheritance.as_ref().map_or(supported, |inherited| inherited.level.max(LEVEL_MIN));
        if level > supported {
            return Err(Error::Level { needed: level, supported });
        }
        let government = Government {
            level,
            statutes: Statutes {
                administrators: vec![Administrator {
                    name,
                    key: administrator,
                    role: Rights::Admin,
                }],
                recovery: None,
                policy: Dated::first(policy),
                addresses: Dated::first(draft.addresses),
            },
            restoring: inheritance.as_ref().map(|inherited| inherited.backup),
            ..Government::default()
        };
        let secrets =
            Secrets::draw(inheritance.map(|inherited| inherited.keys), draft.owner_token)?;
        let first_term = Dowry { secrets, government }.wrap(&nodes, settings)?;
        Ok(Lineage {
            charter: Charter { mode, protocol, isolation, first_term },
            handovers: Vec::new(),
        })
    }

    /// The term of this government. `now` is the agreed time, which no one host can set.
    pub fn draw_term(
        &self,
        government: &Government,
        members: &[Evidence],
        settings: Settings,
        owner_token: Option<Digest>,
        now: SystemTime,
    ) -> Result<Term, Error> {
        let Some(Enrolment { secrets: Some(old), lineage, .. }) = self.enrolment() else {
            return Err(Error::NoMember);
        };
        let Charter { mode, protocol, isolation, .. } = lineage.charter;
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
        let government = Government { possessions: Possessions::default(), ..government.clone() };
        Dowry { secrets, government }.wrap(&nodes, settings)
    }

    pub fn join(
        &mut self,
        lineage: Lineage,
        addresses: Directory,
        certificate_chain_pem: Option<String>,
    ) -> Result<(), Error> {
        if !matches!(self.standing(), Standing::Claimed | Standing::Candidate) {
            return Err(Error::AlreadyMember);
        }
        lineage.verify().ok_or(Error::Malformed("lineage"))?;
        let Charter { mode, protocol, isolation, .. } = lineage.charter;
        protocol.check_settings(&lineage.term().settings)?;
        let own = &self.evidence.identity;
        if (mode, isolation) != (own.mode, own.isolation()) {
            return Err(Error::OtherKind { mode, isolation });
        }
        certificate_chain_pem.iter().try_for_each(|pem| self.with_tls_key(pem).map(drop))?;
        let mut government = Government::default();
        government.statutes.addresses.value = addresses;
        self.enrol(Enrolment { secrets: None, lineage, government, certificate_chain_pem })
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
    pub fn first_government(&self) -> Result<Government, Error> {
        let term = &self.enrolment().ok_or(Error::NoMember)?.lineage.charter.first_term;
        let node = term.id_of(&self.evidence.identity.node_key).ok_or(Error::NoMember)?;
        let key_at = |level| self.lasting.key_at(&*self.platform, level);
        Dowry::unwrap(term, node, key_at).map(|dowry| dowry.government)
    }

    fn enrol(&mut self, mut enrolment: Enrolment) -> Result<(), Error> {
        let term = enrolment.lineage.term();
        let key_at = |level| self.lasting.key_at(&*self.platform, level);
        let node = term.id_of(&self.evidence.identity.node_key);
        let dowry = node.map(|node| Dowry::unwrap(term, node, key_at)).transpose()?;
        enrolment.secrets = dowry.as_ref().map(|dowry| dowry.secrets.clone());
        let possessions = enrolment.government.possessions.clone();
        self.lasting.enrolment = Some(enrolment);
        if let Some(Dowry { government, .. }) = dowry {
            self.adopt(Government { possessions, ..government });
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
