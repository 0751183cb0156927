//! The view change: when to leave a view, and when the next is established.
//!
//! ```text
//! f+1 suspicions -> VIEW-CHANGE -> f+1 of them: the certificate -> NEW-VIEW -> f+1 acks -> vote
//! ```

use std::collections::BTreeMap;

use troika_wire::boundary::{LaneStatus, OrderingStatus, SuspicionCause};
use troika_wire::ordering::LaneOutput;
use troika_wire::{NodeId, ReplicaContext, View};

use super::Coordinator;
use super::assembler::{AllParts, PartAssembler};
use crate::internal::{Out, Payloads, PillarCommand, WithPayloads};
use crate::messages::{PillarMessage, ReplicaTag, Suspicion};
use crate::view_change::{
    NewView, ViewCertificate, ViewChange, ViewChangePart, ViewProof, ViewStart,
};

#[derive(Default)]
pub struct ViewChangeState {
    quorum: usize,
    assembler: PartAssembler,
    /// Each replica's suspicion with the highest view.
    suspicions: BTreeMap<NodeId, Suspicion>,
    view_changes: BTreeMap<NodeId, AllParts<ViewChange>>,
    /// The view-change certificate with the highest known view.
    certificate: Option<AllParts<ViewCertificate>>,
    /// A valid NEW-VIEW whose view this replica has not entered yet.
    new_view: Option<AllParts<NewView>>,
    current: CurrentView,
}

/// State that is reset at each view change.
#[derive(Default)]
struct CurrentView {
    suspected: Option<SuspicionCause>,
    /// Why this replica suspected the previous leader.
    cause: Option<SuspicionCause>,
    /// Whether this leader has sent its NEW-VIEW, which moved its counters into the view. Its next
    /// VIEW-CHANGE must include those PREPAREs and the view's proof, so it cannot leave without the
    /// proof.
    new_view_sent: bool,
    ticks_with_certificate: u64,
    acks: BTreeMap<NodeId, (ViewStart, ReplicaTag)>,
    proof: Option<ViewProof>,
}

impl ViewChangeState {
    pub fn new(context: &ReplicaContext) -> Self {
        Self { quorum: context.quorum(), ..Self::default() }
    }

    pub fn add_suspicions(&mut self, suspicions: Vec<Suspicion>) {
        for suspicion in suspicions {
            let known = self.suspicions.entry(suspicion.by.node).or_insert(suspicion);
            if known.view < suspicion.view {
                *known = suspicion;
            }
        }
    }

    pub fn retained(&self) -> usize {
        self.assembler.retained() + self.suspicions.len() + self.view_changes.len()
    }

    fn quorum_suspects(&self, view: View) -> bool {
        self.suspicions.values().filter(|one| one.view >= view).count() >= self.quorum
    }

    fn certified_view(&self) -> Option<View> {
        self.certificate.as_ref().map(|parts| parts[0].part.view)
    }

    fn add_certificate(&mut self, certificate: AllParts<ViewCertificate>) {
        if self.certified_view() < Some(certificate[0].part.view) {
            self.certificate = Some(certificate);
        }
    }

    fn add_view_change(&mut self, parts: AllParts<ViewChange>) {
        let (author, view, _) = parts[0].part.header();
        let view_of = |parts: &AllParts<ViewChange>| parts[0].part.body.view;
        if self.view_changes.get(&author).is_some_and(|known| view_of(known) >= view) {
            return;
        }
        let pillars = parts.len();
        self.view_changes.insert(author, parts);

        let matching = self.view_changes.values().filter(|known| view_of(known) == view);
        let quorum: Vec<_> = matching.take(self.quorum).collect();
        if quorum.len() < self.quorum {
            return;
        }
        let part = |pillar: usize| {
            let of_pillar = || quorum.iter().map(|parts| &parts[pillar]);
            let view_changes = of_pillar().map(|held| held.part.clone()).collect();
            let payloads: Payloads = of_pillar().flat_map(|held| held.payloads.clone()).collect();
            WithPayloads { part: ViewCertificate { view, view_changes }, payloads }
        };
        self.add_certificate((0..pillars).map(part).collect());
    }
}

impl Coordinator {
    pub(super) fn add_part(
        &mut self,
        from: NodeId,
        pillar: u8,
        held: WithPayloads<ViewChangePart>,
    ) {
        let pillars = self.context.settings.pillars;
        let Some(parts) = self.view_change.assembler.add(from, pillar, pillars, held) else {
            return;
        };

        let (mut view_change, mut certificate, mut new_view) = (Vec::new(), Vec::new(), Vec::new());
        for WithPayloads { part, payloads } in parts {
            match part {
                ViewChangePart::ViewChange(part) => {
                    view_change.push(WithPayloads { part, payloads })
                }
                ViewChangePart::Certificate(part) => {
                    certificate.push(WithPayloads { part, payloads })
                }
                ViewChangePart::NewView(part) => {
                    let inner = part.certificate.clone();
                    certificate.push(WithPayloads { part: inner, payloads: payloads.clone() });
                    new_view.push(WithPayloads { part, payloads });
                }
            }
        }
        if !view_change.is_empty() {
            self.view_change.add_view_change(view_change);
        }
        if !certificate.is_empty() {
            self.view_change.add_certificate(certificate);
        }
        if !new_view.is_empty() {
            self.add_new_view(new_view);
        }
    }

    fn add_new_view(&mut self, new_view: AllParts<NewView>) {
        let start = start_of(&new_view);
        // Acknowledge even a view that this replica has left, because its leader needs the proof.
        self.commands.push((0, PillarCommand::Acknowledge(start)));
        let is_pending = start.view > self.view || (start.view == self.view && !self.established);
        let awaits_own_proof = self.view_change.current.new_view_sent && start.view != self.view;
        let known = self.view_change.new_view.as_ref().map(|known| start_of(known).view);
        if is_pending && !awaits_own_proof && known <= Some(start.view) {
            self.view_change.new_view = Some(new_view);
        }
    }

    pub(super) fn add_ack(&mut self, start: ViewStart, by: ReplicaTag) {
        if start.view != self.view || self.established {
            return;
        }
        let current = &mut self.view_change.current;
        current.acks.insert(by.node, (start, by));
        let matching = current.acks.values().filter(|(acked, _)| *acked == start);
        let acks: Vec<_> = matching.map(|(_, by)| *by).take(self.context.quorum()).collect();
        if acks.len() == self.context.quorum() {
            current.proof = Some(ViewProof { start, acks });
        }
    }

    pub(super) fn add_view_proof(&mut self, proof: ViewProof) {
        if proof.start.view == self.view {
            self.view_change.current.proof = Some(proof);
        }
    }

    pub(super) fn advance_view(&mut self, out: &mut Out) {
        self.try_enter_view(out);
        if self.view_change.current.new_view_sent && !self.established {
            return;
        }
        if let Some(view) = self.next_view() {
            self.start_view_change(view, out);
        }
        if !self.established && self.is_leader() && self.has_certificate() {
            self.create_new_view(out);
        }
    }

    pub(super) fn tick_view(&mut self, out: &mut Out) {
        let timeout = self.detector.timeout_ticks();
        if self.established {
            if self.detector.is_silent(self.context.leader(self.view)) {
                self.suspect(SuspicionCause::Silent);
            } else if self.backlog.longest_wait_ticks(&self.context.settings) > timeout {
                self.suspect(SuspicionCause::BundleWaited);
            }
        } else if self.has_certificate() {
            self.view_change.current.ticks_with_certificate += 1;
            if self.view_change.current.ticks_with_certificate > timeout {
                self.suspect(SuspicionCause::ViewNotEstablished);
            }
        }
        if !self.established || self.view_change.current.suspected.is_some() {
            self.forward_suspicions(out);
        }
    }

    pub(super) fn suspect(&mut self, why: SuspicionCause) {
        if self.view_change.current.suspected.is_none() {
            self.view_change.current.suspected = Some(why);
            let leader = self.context.leader(self.view);
            tracing::warn!(view = self.view, %leader, "suspecting the leader: {why}");
            self.commands.push((0, PillarCommand::Suspect(self.view)));
        }
    }

    /// A replica leaves a view only if it entered that view or holds its certificate. In both cases
    /// it knows every proposal that earlier views committed.
    fn next_view(&self) -> Option<View> {
        let known = self.view_change.certified_view().max(self.established.then_some(self.view))?;
        let target = if self.view_change.quorum_suspects(known) { known + 1 } else { known };
        (target > self.view).then_some(target)
    }

    fn has_certificate(&self) -> bool {
        self.view_change.certified_view() == Some(self.view)
    }

    fn start_view_change(&mut self, view: View, out: &mut Out) {
        tracing::info!(view, leader = %self.context.leader(view), "changing view");
        self.view = view;
        self.established = false;
        let cause = self.view_change.current.suspected;
        self.view_change.current = CurrentView { cause, ..CurrentView::default() };
        self.view_change.new_view.take_if(|known| start_of(known).view < view);
        self.detector.on_view_change();
        self.forward_suspicions(out);

        let certificate = self.view_change.certificate.clone();
        if let Some(parts) = &certificate {
            self.stabilize(parts[0].part.base(), out);
        }
        let mut parts = certificate.into_iter().flatten();
        for pillar in 0..self.context.settings.pillars {
            let certificate = parts.next().map(Box::new);
            self.commands.push((pillar, PillarCommand::LeaveView { to: view, certificate }));
        }
        self.publish_status(out);
    }

    fn create_new_view(&mut self, out: &mut Out) {
        let Some(parts) = self.view_change.certificate.clone() else { return };
        self.view_change.current.new_view_sent = true;
        self.stabilize(parts[0].part.base(), out);
        let last_order = parts.iter().map(|held| held.part.last_order()).max().unwrap_or(0);
        self.next_order = last_order.max(self.window.stable()) + 1;
        for (pillar, certificate) in (0..).zip(parts.into_iter().map(Box::new)) {
            self.commands.push((pillar, PillarCommand::CreateNewView { certificate, last_order }));
        }
    }

    fn try_enter_view(&mut self, out: &mut Out) {
        let ViewChangeState { current, new_view, .. } = &mut self.view_change;
        let Some(proof) = current.proof.clone().filter(|_| !self.established) else { return };
        let Some(parts) = new_view.take_if(|known| start_of(known) == proof.start) else { return };
        current.new_view_sent = false;

        tracing::info!(view = self.view, leader = %self.context.leader(self.view), "entered view");
        self.established = true;
        self.backlog.reset_for_new_view();
        self.censorship.reset();
        self.stabilize(parts[0].part.certificate.base(), out);
        for (pillar, part) in (0..).zip(parts) {
            self.commands.push((pillar, PillarCommand::Enter(Box::new(part), proof.clone())));
        }
        self.publish_status(out);
    }

    fn forward_suspicions(&self, out: &mut Out) {
        let suspicions = self.view_change.suspicions.values().copied().collect();
        out.broadcast(PillarMessage::Suspicions(suspicions));
    }

    pub(super) fn publish_status(&self, out: &mut Out) {
        let (view, established) = (self.view, self.established);
        let (epoch, leader) = (self.context.epoch(), self.context.leader(view));
        let cause = self.view_change.current.cause;
        let status = OrderingStatus { epoch, view, leader, established, cause };
        out.output(LaneOutput::Troxy(LaneStatus::Status(status)));
    }
}

fn start_of(new_view: &AllParts<NewView>) -> ViewStart {
    let certificate = &new_view[0].part.certificate;
    ViewStart { view: certificate.view, base: certificate.base().order() }
}
