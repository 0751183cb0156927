//! A node's genuine TrInX instances, and all that a faulty replica can make them certify.

use troika_hybster::messages::{Endorsement, Message, Prepare, Proposal, Suspicion};
use troika_hybster::roles::Roles;
use troika_hybster::statements::{self, ORDER_COUNTER};
use troika_hybster::view_change::{NewView, Testimony, ViewCertificate, ViewChange, ViewStart};
use troika_trinx::Trinx;
use troika_wire::counters::{Answer, Call, CounterValue, Kind, Statement, Step};
use troika_wire::epoch::MemberKeys;
use troika_wire::{Digest, Epoch, MacKey, OrderNumber, ReplicaContext, Tag, View};

pub struct Forger {
    pub seat: ReplicaContext,
    /// Each pillar's instance, and where its counter stands.
    pillars: Vec<(Trinx, CounterValue)>,
}

impl Forger {
    pub fn new(seat: &ReplicaContext, roster: &MemberKeys, key: &MacKey) -> Self {
        let start = statements::view_opening(seat.members.epoch(), 0);
        let trinx = |pillar| Trinx::new(key, roster, seat, pillar);
        let pillars = (0..seat.settings.pillars).map(|pillar| (trinx(pillar), start)).collect();
        Self { seat: seat.clone(), pillars }
    }

    pub fn answer(&mut self, pillar: u8, call: &Call) -> Answer {
        let (trinx, counter) = &mut self.pillars[usize::from(pillar)];
        let answer = trinx.answer(call);
        if let (Call::Certify(statement), Answer::Certified(_)) = (call, answer) {
            *counter = statement.steps.first().map_or(*counter, |step| step.to);
        }
        if let (Call::Enter(certificate), Answer::Verified) = (call, answer) {
            *counter = statements::view_opening(certificate.epoch(), 0);
            self.seat.members = certificate.members().clone();
        }
        answer
    }

    pub fn counter(&self, pillar: u8) -> CounterValue {
        self.pillars[usize::from(pillar)].1
    }

    /// Moves the counter with a certificate that nobody will see.
    pub fn burn(&mut self, pillar: u8, view: View, order: OrderNumber) {
        let to = CounterValue { epoch: self.epoch(), view, order };
        let steps = [Step { counter: ORDER_COUNTER, from: None, to }].into();
        self.certify(pillar, Statement { kind: Kind::Commit, steps, message: Digest::default() });
    }

    pub fn prepare(&mut self, proposal: Proposal) -> Option<Prepare> {
        let statement = statements::prepare(self.epoch(), &proposal);
        Some(Prepare {
            proposal,
            tag: self.certify(self.seat.pillar_of(proposal.order), statement)?,
        })
    }

    pub fn commit(&mut self, proposal: Proposal) -> Option<Message> {
        let statement = statements::commit(self.epoch(), &proposal);
        Some(Message::Commit(
            proposal,
            self.endorse(self.seat.pillar_of(proposal.order), statement)?,
        ))
    }

    pub fn suspicion(&mut self, view: View) -> Option<Message> {
        let by = self.endorse(0, statements::suspicion(view))?;
        Some(Message::Suspicions(vec![Suspicion { view, by }]))
    }

    pub fn ack(&mut self, start: ViewStart) -> Option<Message> {
        Some(Message::NewViewAck(start, self.endorse(0, statements::new_view_ack(&start))?))
    }

    pub fn view_change(&mut self, pillar: u8, testimony: Testimony) -> Option<ViewChange> {
        let previous = self.counter(pillar);
        let tag =
            self.certify(pillar, statements::view_change(self.epoch(), &testimony, previous))?;
        Some(ViewChange { testimony, previous, tag })
    }

    pub fn new_view(
        &mut self,
        pillar: u8,
        certificate: ViewCertificate,
        proposals: Vec<Proposal>,
    ) -> Option<NewView> {
        let prepares =
            proposals.into_iter().map(|one| self.prepare(one)).collect::<Option<Vec<_>>>()?;
        let tag = self.certify(pillar, statements::new_view(&certificate, prepares.len()))?;
        Some(NewView { certificate, prepares, tag })
    }

    fn epoch(&self) -> Epoch {
        self.seat.members.epoch()
    }

    fn endorse(&mut self, pillar: u8, statement: Statement) -> Option<Endorsement> {
        Some(Endorsement { node: self.seat.me, tag: self.certify(pillar, statement)? })
    }

    fn certify(&mut self, pillar: u8, statement: Statement) -> Option<Tag> {
        match self.answer(pillar, &Call::Certify(statement)) {
            Answer::Certified(tag) => Some(tag),
            _ => None,
        }
    }
}
