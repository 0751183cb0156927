//! Drives a node's real TrInX instances, including every certificate that a faulty replica can
//! obtain.

use troika_hybster::messages::{PillarMessage, Prepare, Proposal, ReplicaTag, Suspicion};
use troika_hybster::statements::{self, ORDER_COUNTER};
use troika_hybster::view_change::{
    NewView, ViewCertificate, ViewChange, ViewChangeBody, ViewStart,
};
use troika_trinx::Trinx;
use troika_wire::counters::{
    CounterRequest, CounterResponse, CounterStatement, CounterStep, CounterValue, StatementKind,
};
use troika_wire::epoch::MemberKeys;
use troika_wire::{Digest, Epoch, MacKey, OrderNumber, ReplicaContext, Tag, View};

pub struct TrinxDriver {
    pub context: ReplicaContext,
    /// Each pillar's instance and its current counter value.
    pillars: Vec<(Trinx, CounterValue)>,
}

impl TrinxDriver {
    pub fn new(context: &ReplicaContext, member_keys: &MemberKeys, key: &MacKey) -> Self {
        let start = statements::view_start_counter(context.members.epoch(), 0);
        let trinx = |pillar| Trinx::new(key, member_keys, context, pillar);
        let pillars = (0..context.settings.pillars).map(|pillar| (trinx(pillar), start)).collect();
        Self { context: context.clone(), pillars }
    }

    pub fn answer(&mut self, pillar: u8, call: &CounterRequest) -> CounterResponse {
        let (trinx, counter) = &mut self.pillars[usize::from(pillar)];
        let answer = trinx.handle_request(call);
        if let (CounterRequest::Certify(statement), CounterResponse::Certified(_)) = (call, answer)
        {
            *counter = statement.steps.first().map_or(*counter, |step| step.to);
        }
        if let (CounterRequest::Enter(certificate), CounterResponse::Verified) = (call, answer) {
            *counter = statements::view_start_counter(certificate.epoch(), 0);
            self.context.members = certificate.members().clone();
        }
        answer
    }

    pub fn counter(&self, pillar: u8) -> CounterValue {
        self.pillars[usize::from(pillar)].1
    }

    /// Advances the counter with a certificate that is never sent.
    pub fn skip_counter(&mut self, pillar: u8, view: View, order: OrderNumber) {
        let to = CounterValue { epoch: self.epoch(), view, order };
        let steps = [CounterStep { counter: ORDER_COUNTER, from: None, to }].into();
        self.certify(
            pillar,
            CounterStatement { kind: StatementKind::Commit, steps, message: Digest::default() },
        );
    }

    pub fn prepare(&mut self, proposal: Proposal) -> Option<Prepare> {
        let statement = statements::prepare(self.epoch(), &proposal);
        Some(Prepare {
            proposal,
            tag: self.certify(self.context.pillar_of(proposal.order), statement)?,
        })
    }

    pub fn commit(&mut self, proposal: Proposal) -> Option<PillarMessage> {
        let statement = statements::commit(self.epoch(), &proposal);
        Some(PillarMessage::Commit(
            proposal,
            self.replica_tag(self.context.pillar_of(proposal.order), statement)?,
        ))
    }

    pub fn suspicion(&mut self, view: View) -> Option<PillarMessage> {
        let by = self.replica_tag(0, statements::suspicion(view))?;
        Some(PillarMessage::Suspicions(vec![Suspicion { view, by }]))
    }

    pub fn ack(&mut self, start: ViewStart) -> Option<PillarMessage> {
        Some(PillarMessage::NewViewAck(
            start,
            self.replica_tag(0, statements::new_view_ack(&start))?,
        ))
    }

    pub fn view_change(&mut self, pillar: u8, body: ViewChangeBody) -> Option<ViewChange> {
        let previous = self.counter(pillar);
        let tag = self.certify(pillar, statements::view_change(self.epoch(), &body, previous))?;
        Some(ViewChange { body, previous, tag })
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
        self.context.members.epoch()
    }

    fn replica_tag(&mut self, pillar: u8, statement: CounterStatement) -> Option<ReplicaTag> {
        Some(ReplicaTag { node: self.context.me, tag: self.certify(pillar, statement)? })
    }

    fn certify(&mut self, pillar: u8, statement: CounterStatement) -> Option<Tag> {
        match self.answer(pillar, &CounterRequest::Certify(statement)) {
            CounterResponse::Certified(tag) => Some(tag),
            _ => None,
        }
    }
}
