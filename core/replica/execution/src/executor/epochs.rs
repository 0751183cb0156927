//! Enters epochs, requests admission, and decides when this incarnation must stop.

use troika_wire::NodeId;
use troika_wire::boundary::FromReplica;
use troika_wire::bundle::AdmissionRequest;
use troika_wire::epoch::EpochCertificate;
use troika_wire::health::{AlarmKind, Health, Phase};
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::ToOrdering;
use troika_wire::term::Successor;

use super::Executor;
use crate::Service;
use crate::catch_up::CatchUp;
use crate::heartbeats::{Heartbeat, HeartbeatStatus};
use crate::messages::{Out, Output, RestartReason};

const HANDOVER_TICKS: u32 = 8;

impl<S: Service> Executor<S> {
    pub(super) fn handle_heartbeat(
        &mut self,
        from: NodeId,
        mut heartbeat: Heartbeat,
        out: &mut Out,
    ) {
        if let Some(certificate) = heartbeat.certificate.take() {
            self.handle_certificate(certificate, out);
        }
        self.heartbeats.receive(from, heartbeat);
        self.collect_signatures(out);
    }

    pub(super) fn collect_signatures(&mut self, out: &mut Out) {
        let epoch = self.latest_certificate.epoch();
        if let Some(certificate) = self.heartbeats.certificate_above(epoch, self.signed.as_ref()) {
            self.handle_certificate(certificate, out);
        }
    }

    pub(super) fn handle_certificate(&mut self, certificate: EpochCertificate, out: &mut Out) {
        if certificate.epoch() <= self.latest_certificate.epoch()
            || !self.member_keys.verify(&certificate)
        {
            return;
        }
        self.latest_certificate = certificate.clone();
        self.signed.take_if(|(start, _)| start.members.epoch() <= certificate.epoch());
        if certificate.start.successor.is_some() {
            return out.output(Output::Troxy(FromReplica::Enter(Box::new(certificate))));
        }
        let is_named = certificate.members().includes(self.context.me, self.context.incarnation);
        // A cold start that this node signed may still collect all signatures. It would lack
        // anything written in a lower epoch.
        let may_vote = certificate.epoch() >= self.durability.epoch_min();
        if is_named && may_vote {
            self.enter_epoch(certificate, out);
        } else if is_named || self.context.is_member() {
            self.restart(RestartReason::Replaced, out);
        }
    }

    fn enter_epoch(&mut self, certificate: EpochCertificate, out: &mut Out) {
        let (epoch, cold) = (certificate.epoch(), certificate.start.is_cold());
        tracing::info!(epoch, cold, order = certificate.members().base().order, "entered epoch");
        self.report_execution(out);
        self.context.members = certificate.members().clone();
        self.durability.raise_epoch_min(epoch);
        self.cold_start.end();
        out.output(Output::Troxy(FromReplica::Enter(Box::new(certificate.clone()))));
        out.output(Output::Ordering(ToOrdering::Enter(Box::new(certificate.clone()))));
        self.set_target(CertifiedCheckpoint::from_epoch_base(certificate));
    }

    pub(super) fn update_membership(&mut self, ticked: bool, out: &mut Out) {
        let is_member = self.context.is_member();
        self.ticks_since_term_end += u32::from(ticked && self.successor().is_some());
        if ticked && is_member && (self.quorum_has_restarted() || self.handover_is_stuck()) {
            return self.restart(RestartReason::ColdStart, out);
        }
        if !is_member {
            self.drive_cold_start(ticked, out);
            self.request_admission(ticked, out);
        }
        let start_offer = (!is_member).then(|| self.start_offer()).flatten();
        let epoch = self.latest_certificate.epoch();
        let stalled = self.durability.is_stalled().then_some(AlarmKind::DiskStalled);
        let status = HeartbeatStatus {
            known_epoch: epoch,
            is_member,
            epoch_min: self.durability.epoch_min(),
            position: self.durability.position().max(self.genesis_position()),
            state: start_offer.map(|(_, base)| base.state),
            signed: self.signed.clone(),
            alarm_kind: self.alarm_kind.or(stalled),
        };
        self.heartbeats.send(status, &self.latest_certificate, out);

        let phase = self.phase();
        if ticked || self.health.as_ref().is_none_or(|it| (it.phase, it.epoch) != (phase, epoch)) {
            let (unheard, alarms) = (self.heartbeats.unreachable(), self.heartbeats.alarms());
            self.alarm_kind.take_if(|_| phase == Phase::Voting && ticked && unheard.is_empty());
            let proposal = self.cold_start.proposal;
            let transfer = self.catch_up.as_ref().and_then(CatchUp::progress);
            let health = Health { epoch, phase, unheard, alarms, proposal, transfer };
            if self.health.replace(health.clone()).as_ref() != Some(&health) {
                out.output(Output::Troxy(FromReplica::Health(health)));
            }
        }
    }

    /// Whether so many nodes have restarted that none can be admitted. Nodes that know a later
    /// epoch do not count, as they may be members of it.
    fn quorum_has_restarted(&self) -> bool {
        let restarted = self.heartbeats.present().filter(|(node, incarnation, status)| {
            !self.context.members.includes(*node, *incarnation)
                && status.known_epoch <= self.context.members.epoch()
        });
        restarted.count() + self.context.ordering_quorum() > self.context.members.size()
    }

    pub(super) fn successor(&self) -> Option<&Successor> {
        let is_in_this_term = self.machine.position() > self.genesis_position();
        self.machine.next_epoch().filter(|_| is_in_this_term)?.successor.as_deref()
    }

    /// No node is admitted after a term ends, so a restarted node can sign only a cold start.
    fn handover_is_stuck(&self) -> bool {
        let Some(successor) = self.successor() else { return false };
        self.ticks_since_term_end > HANDOVER_TICKS
            && self.latest_certificate.start.successor.is_none()
            && self.heartbeats.present().any(|(node, incarnation, _)| {
                self.member_keys.stays(node, successor)
                    && !self.context.members.includes(node, incarnation)
            })
    }

    fn request_admission(&mut self, ticked: bool, out: &mut Out) {
        let epoch_changed =
            self.health.as_ref().is_some_and(|last| last.epoch != self.latest_certificate.epoch());
        let member_is_up = self.heartbeats.present().any(|(.., status)| status.is_member);
        let listed = self.latest_certificate.members().incarnation(self.context.me);
        if let Some(replaces) = listed.filter(|_| member_is_up && (ticked || epoch_changed)) {
            let request = AdmissionRequest { replaces, epoch_min: self.durability.epoch_min() };
            out.output(Output::Troxy(FromReplica::RequestAdmission(request)));
        }
    }

    fn phase(&self) -> Phase {
        if self.context.is_member() {
            let lacks_state =
                self.machine.position() < self.target.position() || self.durability.needs_save();
            return if lacks_state { Phase::CatchingUp } else { Phase::Voting };
        }
        let members = self.heartbeats.present().filter(|(.., status)| status.is_member).count();
        if members >= self.context.ordering_quorum() { Phase::Applying } else { Phase::ColdStart }
    }
}
