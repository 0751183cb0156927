//! The view change: when to leave a view, and when the next is established.
//!
//! ```text
//! f+1 suspicions -> VIEW-CHANGE -> f+1 of them: the certificate -> NEW-VIEW -> f+1 acks -> vote
//! ```

use std::collections::BTreeMap;

use troika_wire::boundary::{Cause, OrderingStatus};
use troika_wire::ordering::LaneOutput;
use troika_wire::{NodeId, OrderNumber, ReplicaContext, View};

use super::Coordinator;
use super::assembly::{Assembly, Whole};
use crate::internal::{Command, Held, Out, Payloads};
use crate::messages::{Endorsement, Message, Suspicion};
use crate::roles::Roles;
use crate::view_change::{NewView, Part, ViewCertificate, ViewChange, ViewProof, ViewStart};

pub struct Succession {
    quorum: usize,
    assembly: Assembly,
    /// Each replica's highest.
    suspicions: BTreeMap<NodeId, Suspicion>,
    view_changes: BTreeMap<NodeId, Whole<ViewChange>>,
    /// The highest known.
    certificate: Option<Whole<ViewCertificate>>,
    /// A valid NEW-VIEW that is not yet entered.
    new_view: Option<Whole<NewView>>,
    attempt: Attempt,
}

/// What is known about the current view only.
#[derive(Default)]
struct Attempt {
    suspected: Option<Cause>,
    /// What `suspected` was in the view before.
    cause: Option<Cause>,
    /// The leader's counters have moved into the view. Its next VIEW-CHANGE would have to show
    /// those PREPAREs with the view's proof, so it stays until it has that.
    announced: bool,
    ticks_with_certificate: u64,
    acks: BTreeMap<NodeId, (ViewStart, Endorsement)>,
    proof: Option<ViewProof>,
}

impl Succession {
    pub fn new(seat: &ReplicaContext) -> Self {
        Self {
            quorum: seat.quorum(),
            assembly: Assembly::default(),
            suspicions: BTreeMap::new(),
            view_changes: BTreeMap::new(),
            certificate: None,
            new_view: None,
            attempt: Attempt::default(),
        }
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
        self.assembly.retained() + self.suspicions.len() + self.view_changes.len()
    }

    fn quorum_suspects(&self, view: View) -> bool {
        self.suspicions.values().filter(|one| one.view >= view).count() >= self.quorum
    }

    fn certified_view(&self) -> Option<View> {
        self.certificate.as_ref().map(|parts| parts[0].part.view)
    }

    fn add_certificate(&mut self, certificate: Whole<ViewCertificate>) {
        if self.certified_view() < Some(certificate[0].part.view) {
            self.certificate = Some(certificate);
        }
    }

    fn add_view_change(&mut self, whole: Whole<ViewChange>) {
        let (author, view, _) = whole[0].part.heading();
        let view_of = |whole: &Whole<ViewChange>| whole[0].part.testimony.view;
        if self.view_changes.get(&author).is_some_and(|known| view_of(known) >= view) {
            return;
        }
        let pillars = whole.len();
        self.view_changes.insert(author, whole);

        let matching = self.view_changes.values().filter(|known| view_of(known) == view);
        let quorum: Vec<_> = matching.take(self.quorum).collect();
        if quorum.len() < self.quorum {
            return;
        }
        let part = |pillar: usize| {
            let parts = || quorum.iter().map(|whole| &whole[pillar]);
            let view_changes = parts().map(|held| held.part.clone()).collect();
            let payloads: Payloads = parts().flat_map(|held| held.payloads.clone()).collect();
            Held { part: ViewCertificate { view, view_changes }, payloads }
        };
        self.add_certificate((0..pillars).map(part).collect());
    }
}

impl Coordinator {
    pub(super) fn add_part(&mut self, from: NodeId, pillar: u8, held: Held<Part>) {
        let pillars = self.seat.settings.pillars;
        let Some(whole) = self.succession.assembly.add(from, pillar, pillars, held) else { return };

        let (mut view_change, mut certificate, mut new_view) = (Vec::new(), Vec::new(), Vec::new());
        for Held { part, payloads } in whole {
            match part {
                Part::ViewChange(part) => view_change.push(Held { part, payloads }),
                Part::Certificate(part) => certificate.push(Held { part, payloads }),
                Part::NewView(part) => {
                    let inner = part.certificate.clone();
                    certificate.push(Held { part: inner, payloads: payloads.clone() });
                    new_view.push(Held { part, payloads });
                }
            }
        }
        if !view_change.is_empty() {
            self.succession.add_view_change(view_change);
        }
        if !certificate.is_empty() {
            self.succession.add_certificate(certificate);
        }
        if !new_view.is_empty() {
            self.add_new_view(new_view);
        }
    }

    fn add_new_view(&mut self, new_view: Whole<NewView>) {
        let start = start_of(&new_view);
        // Even for a view that this replica has left: its leader cannot go on without the proof.
        self.commands.push((0, Command::Acknowledge(start)));
        let is_news = start.view > self.view || (start.view == self.view && !self.established);
        let bound_to_own = self.succession.attempt.announced && start.view != self.view;
        let known = self.succession.new_view.as_ref().map(|known| start_of(known).view);
        if is_news && !bound_to_own && known <= Some(start.view) {
            self.succession.new_view = Some(new_view);
        }
    }

    pub(super) fn add_ack(&mut self, start: ViewStart, by: Endorsement) {
        if start.view != self.view || self.established {
            return;
        }
        let attempt = &mut self.succession.attempt;
        attempt.acks.insert(by.node, (start, by));
        let matching = attempt.acks.values().filter(|(acked, _)| *acked == start);
        let acks: Vec<_> = matching.map(|(_, by)| *by).take(self.seat.quorum()).collect();
        if acks.len() == self.seat.quorum() {
            attempt.proof = Some(ViewProof { start, acks });
        }
    }

    pub(super) fn add_view_proof(&mut self, proof: ViewProof) {
        if proof.start.view == self.view {
            self.succession.attempt.proof = Some(proof);
        }
    }

    pub(super) fn advance_view(&mut self, out: &mut Out) {
        self.try_to_enter(out);
        if self.succession.attempt.announced && !self.established {
            return;
        }
        if let Some(view) = self.next_view() {
            self.leave_for(view, out);
        }
        if !self.established && self.leads() && self.has_certificate() {
            self.announce(out);
        }
    }

    pub(super) fn tick_view(&mut self, out: &mut Out) {
        let timeout = self.watch.timeout_ticks();
        if self.established {
            if self.watch.is_silent(self.seat.leader(self.view)) {
                self.suspect(Cause::Silent);
            } else if self.backlog.longest_wait_ticks(&self.seat.settings) > timeout {
                self.suspect(Cause::BundleWaited);
            }
        } else if self.has_certificate() {
            self.succession.attempt.ticks_with_certificate += 1;
            if self.succession.attempt.ticks_with_certificate > timeout {
                self.suspect(Cause::ViewNotEstablished);
            }
        }
        if !self.established || self.succession.attempt.suspected.is_some() {
            self.forward_suspicions(out);
        }
    }

    pub(super) fn suspect(&mut self, why: Cause) {
        if self.succession.attempt.suspected.is_none() {
            self.succession.attempt.suspected = Some(why);
            let leader = self.seat.leader(self.view);
            tracing::warn!(view = self.view, %leader, "suspecting the leader: {why}");
            self.commands.push((0, Command::Suspect(self.view)));
        }
    }

    /// A replica leaves a view only if it was in it or holds its certificate. Either way it then
    /// carries all that earlier views committed.
    fn next_view(&self) -> Option<View> {
        let known = self.succession.certified_view().max(self.established.then_some(self.view))?;
        let target = if self.succession.quorum_suspects(known) { known + 1 } else { known };
        (target > self.view).then_some(target)
    }

    fn has_certificate(&self) -> bool {
        self.succession.certified_view() == Some(self.view)
    }

    fn leave_for(&mut self, view: View, out: &mut Out) {
        tracing::info!(view, leader = %self.seat.leader(view), "changing view");
        self.view = view;
        self.established = false;
        let cause = self.succession.attempt.suspected;
        self.succession.attempt = Attempt { cause, ..Attempt::default() };
        self.succession.new_view.take_if(|known| start_of(known).view < view);
        self.watch.left_view();
        self.forward_suspicions(out);

        let certificate = self.succession.certificate.clone();
        if let Some(parts) = &certificate {
            self.stabilize(parts[0].part.base(), out);
        }
        let mut parts = certificate.into_iter().flatten();
        for pillar in 0..self.seat.settings.pillars {
            let certificate = parts.next().map(Box::new);
            self.commands.push((pillar, Command::Leave { to: view, certificate }));
        }
        self.publish_status(out);
    }

    fn announce(&mut self, out: &mut Out) {
        let Some(parts) = self.succession.certificate.clone() else { return };
        self.succession.attempt.announced = true;
        self.stabilize(parts[0].part.base(), out);
        let top: OrderNumber = parts.iter().map(|held| held.part.top()).max().unwrap_or(0);
        self.next_order = top.max(self.window.stable()) + 1;
        for (pillar, part) in (0..).zip(parts) {
            self.commands.push((pillar, Command::Announce { certificate: Box::new(part), top }));
        }
    }

    fn try_to_enter(&mut self, out: &mut Out) {
        let Succession { attempt, new_view, .. } = &mut self.succession;
        let Some(proof) = attempt.proof.clone().filter(|_| !self.established) else { return };
        let Some(parts) = new_view.take_if(|known| start_of(known) == proof.start) else { return };
        attempt.announced = false;

        tracing::info!(view = self.view, leader = %self.seat.leader(self.view), "entered view");
        self.established = true;
        self.backlog.restart();
        self.grievances.forgive();
        self.stabilize(parts[0].part.certificate.base(), out);
        for (pillar, part) in (0..).zip(parts) {
            self.commands.push((pillar, Command::Enter(Box::new(part), proof.clone())));
        }
        self.publish_status(out);
    }

    fn forward_suspicions(&self, out: &mut Out) {
        out.broadcast(Message::Suspicions(self.succession.suspicions.values().copied().collect()));
    }

    pub(super) fn publish_status(&self, out: &mut Out) {
        let (view, established) = (self.view, self.established);
        let (epoch, leader) = (self.seat.members.epoch(), self.seat.leader(view));
        let cause = self.succession.attempt.cause;
        out.output(LaneOutput::Status(OrderingStatus { epoch, view, leader, established, cause }));
    }
}

fn start_of(new_view: &Whole<NewView>) -> ViewStart {
    let certificate = &new_view[0].part.certificate;
    ViewStart { view: certificate.view, base: certificate.base().order() }
}
