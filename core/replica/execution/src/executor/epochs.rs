//! Getting into an epoch, going on to the next, and knowing when to stop.

use troika_wire::NodeId;
use troika_wire::boundary::FromReplica;
use troika_wire::bundle::Application;
use troika_wire::epoch::EpochCertificate;
use troika_wire::health::{AlarmKind, Health, Phase};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::ToOrdering;
use troika_wire::stage::Time;
use troika_wire::term::Successor;

use super::Executor;
use crate::Service;
use crate::messages::{Out, Output, Restart};
use crate::roll_call::{Hello, Report};

const HANDOVER_TICKS: u32 = 8;

impl<S: Service> Executor<S> {
    pub(super) fn hear(&mut self, now: Time, from: NodeId, mut hello: Hello, out: &mut Out) {
        if let Some(certificate) = hello.certificate.take() {
            self.learn_of(now, certificate, out);
        }
        self.roll_call.hear(from, hello);
        self.gather_signatures(now, out);
    }

    pub(super) fn gather_signatures(&mut self, now: Time, out: &mut Out) {
        if let Some(certificate) =
            self.roll_call.certificate_above(self.known.epoch(), self.signed.as_ref())
        {
            self.learn_of(now, certificate, out);
        }
    }

    pub(super) fn learn_of(&mut self, now: Time, certificate: EpochCertificate, out: &mut Out) {
        if certificate.epoch() <= self.known.epoch() || !self.roster.verify(&certificate) {
            return;
        }
        self.known = certificate.clone();
        self.signed.take_if(|(start, _)| start.members.epoch() <= certificate.epoch());
        if certificate.start.successor.is_some() {
            return out.output(Output::Troxy(FromReplica::Enter(Box::new(certificate))));
        }
        let is_named = certificate.members().includes(self.seat.me, self.seat.incarnation);
        // A cold start that this node has signed may yet gather all signatures. It would not hold
        // what was written in an epoch below it.
        let may_vote = certificate.epoch() >= self.durability.floor();
        if is_named && may_vote {
            self.enter(now, certificate, out);
        } else if is_named || self.seat.is_member() {
            self.restart(Restart::Replaced, out);
        }
    }

    fn enter(&mut self, now: Time, certificate: EpochCertificate, out: &mut Out) {
        let (epoch, cold) = (certificate.epoch(), certificate.start.is_cold());
        tracing::info!(epoch, cold, order = certificate.members().base().order, "entered epoch");
        self.report_execution(out);
        self.seat.members = certificate.members().clone();
        self.durability.raise_floor(epoch);
        self.cold_start.end();
        out.output(Output::Troxy(FromReplica::Enter(Box::new(certificate.clone()))));
        out.output(Output::Ordering(ToOrdering::Enter(Box::new(certificate.clone()))));
        self.aim_at(now, CertifiedCheckpoint::base_of(certificate), out);
    }

    pub(super) fn mind_membership(&mut self, ticked: bool, out: &mut Out) {
        let is_member = self.seat.is_member();
        self.ticks_past_the_term += u32::from(ticked && self.successor().is_some());
        if ticked && is_member && (self.quorum_has_restarted() || self.handover_is_stuck()) {
            return self.restart(Restart::ColdStart, out);
        }
        if !is_member {
            self.pursue_cold_start(ticked, out);
            self.apply(ticked, out);
        }
        let offer = (!is_member).then(|| self.offer()).flatten();
        let report = Report {
            known_epoch: self.known.epoch(),
            is_member,
            floor: self.durability.floor(),
            position: self.durability.position().max(self.genesis_position()),
            state: offer.map(|(_, base)| base.state),
            signed: self.signed.clone(),
            trouble: self
                .trouble
                .or(self.durability.is_stalled().then_some(AlarmKind::DiskStalled)),
        };
        self.roll_call.speak(report, &self.known, out);

        let phase = self.phase();
        if ticked
            || self
                .health
                .as_ref()
                .is_none_or(|last| (last.phase, last.epoch) != (phase, self.known.epoch()))
        {
            self.trouble.take_if(|_| {
                phase == Phase::Voting && ticked && self.roll_call.unheard().is_empty()
            });
            let (unheard, alarms) = (self.roll_call.unheard(), self.roll_call.alarms());
            let proposal = self.cold_start.proposal;
            let health = Health { epoch: self.known.epoch(), phase, unheard, alarms, proposal };
            if self.health.replace(health.clone()).as_ref() != Some(&health) {
                out.output(Output::Troxy(FromReplica::Health(health)));
            }
        }
    }

    /// Then nobody can be admitted any more. Nodes that know a later epoch may be its members.
    fn quorum_has_restarted(&self) -> bool {
        let strangers = self.roll_call.present().filter(|(node, incarnation, report)| {
            !self.seat.members.includes(*node, *incarnation)
                && report.known_epoch <= self.seat.members.epoch()
        });
        strangers.count() + self.seat.ordering_quorum() > self.seat.members.size()
    }

    pub(super) fn successor(&self) -> Option<&Successor> {
        let is_in_this_term = self.machine.position() > self.genesis_position();
        self.machine.ending().filter(|_| is_in_this_term)?.successor.as_deref()
    }

    /// Nobody is admitted after a term's end, so a node that restarted can sign only a cold start.
    fn handover_is_stuck(&self) -> bool {
        let Some(successor) = self.successor() else { return false };
        self.ticks_past_the_term > HANDOVER_TICKS
            && self.known.start.successor.is_none()
            && self.roll_call.present().any(|(node, incarnation, _)| {
                self.roster.stays(node, successor) && !self.seat.members.includes(node, incarnation)
            })
    }

    fn apply(&mut self, ticked: bool, out: &mut Out) {
        let is_news = self.health.as_ref().is_some_and(|last| last.epoch != self.known.epoch());
        let is_heard = self.roll_call.present().any(|(.., report)| report.is_member);
        if let Some(replaces) = self
            .known
            .members()
            .incarnation(self.seat.me)
            .filter(|_| is_heard && (ticked || is_news))
        {
            let application = Application { replaces, epoch_min: self.durability.floor() };
            out.output(Output::Troxy(FromReplica::Apply(application)));
        }
    }

    fn phase(&self) -> Phase {
        if self.seat.is_member() {
            let lacks_state =
                self.machine.position() < self.goal.position() || self.durability.owes_save();
            return if lacks_state { Phase::CatchingUp } else { Phase::Voting };
        }
        let members = self.roll_call.present().filter(|(.., report)| report.is_member).count();
        if members >= self.seat.ordering_quorum() { Phase::Applying } else { Phase::ColdStart }
    }
}
