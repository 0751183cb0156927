//! A lane is one ordering thread: a pillar and, in the first lane, the coordinator. Both are
//! recreated for each epoch, and do not exist before the first.

use troika_wire::counters::{CounterRequest, CounterResponse};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::{self, Stage, Time};
use troika_wire::{Epoch, NodeId, ReplicaContext};

use crate::coordinator::Coordinator;
use crate::internal::{LaneMessage, LaneMessageBody, Out};
use crate::messages::PillarMessage;
use crate::pillar::Pillar;

pub struct HybsterLane {
    context: ReplicaContext,
    index: u8,
    pillar: Option<Pillar>,
    coordinator: Option<Coordinator>,
    /// The number of TrInX responses still due for an earlier epoch's pillar. They are discarded.
    stale_answers: usize,
    next_tick: Time,
    /// This turn's effects, before their messages are tagged with the epoch.
    effects: Out,
}

impl HybsterLane {
    pub fn new(context: &ReplicaContext, index: u8) -> Self {
        Self {
            context: context.clone(),
            index,
            pillar: None,
            coordinator: None,
            stale_answers: 0,
            next_tick: Time::ZERO,
            effects: Out::default(),
        }
    }

    fn enter_epoch(&mut self, certificate: EpochCertificate) {
        self.context.members = certificate.members().clone();
        let ended = self.pillar.replace(Pillar::new(self.context.clone(), self.index));
        self.stale_answers += ended.map_or(0, |pillar| pillar.calls_in_flight()) + 1;
        if self.index == 0 {
            for lane in 1..self.context.settings.pillars {
                self.route(lane, LaneMessageBody::Enter(Box::new(certificate.clone())));
            }
            let previous = self.coordinator.take();
            self.coordinator =
                Some(Coordinator::new(self.context.clone(), previous, &mut self.effects));
        }
        self.effects
            .output(LaneOutput::Trusted(vec![CounterRequest::Enter(Box::new(certificate))]));
    }

    /// Handles a message for this lane, or forwards it to `lane`.
    fn route(&mut self, lane: u8, message: LaneMessageBody) {
        match (message, &mut self.pillar, &mut self.coordinator) {
            (message, ..) if lane != self.index => {
                let message = LaneMessage(self.context.epoch(), message);
                self.effects.output(LaneOutput::Lane(lane, message));
            }
            (LaneMessageBody::Enter(certificate), ..) => self.enter_epoch(*certificate),
            (LaneMessageBody::Command(command), Some(pillar), _) => {
                pillar.handle_command(command, &mut self.effects)
            }
            (LaneMessageBody::Report(report), _, Some(coordinator)) => {
                coordinator.handle_report(report, &mut self.effects)
            }
            _ => {}
        }
    }

    /// Routes reports and commands between the pillar and the coordinator until none are left.
    fn route_pending(&mut self) {
        loop {
            for report in self.pillar.as_mut().map(Pillar::take_reports).unwrap_or_default() {
                self.route(0, LaneMessageBody::Report(report));
            }
            let commands =
                self.coordinator.as_mut().map(Coordinator::take_commands).unwrap_or_default();
            if commands.is_empty() {
                return;
            }
            commands
                .into_iter()
                .for_each(|(lane, command)| self.route(lane, LaneMessageBody::Command(command)));
        }
    }

    fn flush_effects(&mut self, out: &mut stage::Out<Self>) {
        let epoch = self.context.epoch();
        out.sends.extend(self.effects.sends.drain(..).map(|(to, message)| (to, (epoch, message))));
        out.outputs.append(&mut self.effects.outputs);
    }
}

impl Lane for HybsterLane {
    type LaneMessage = LaneMessage;
    type TrustedRequest = CounterRequest;
    type TrustedResponse = CounterResponse;
}

impl Stage for HybsterLane {
    type Peer = (Epoch, PillarMessage);
    type Input = LaneInput<LaneMessage, CounterResponse>;
    type Output = LaneOutput<LaneMessage, CounterRequest>;

    fn handle_peer(&mut self, _: Time, from: NodeId, sent: Self::Peer, out: &mut stage::Out<Self>) {
        let (epoch, message) = sent;
        let is_current = epoch == self.context.epoch();
        let Some(pillar) = self.pillar.as_mut().filter(|_| is_current) else { return };
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.record_activity(from);
        }
        pillar.handle_message(from, message, &mut self.effects);
        self.flush_effects(out);
    }

    fn handle_input(&mut self, _: Time, input: Self::Input, out: &mut stage::Out<Self>) {
        match input {
            LaneInput::Node(ToOrdering::Enter(certificate)) => self.enter_epoch(*certificate),
            LaneInput::Node(input) => {
                if let Some(coordinator) = &mut self.coordinator {
                    coordinator.handle_input(input, &mut self.effects);
                }
            }
            LaneInput::Lane(LaneMessage(epoch, message)) if epoch >= self.context.epoch() => {
                self.route(self.index, message)
            }
            LaneInput::Lane(_) => {}
            LaneInput::Trusted(answers) => {
                let stale = self.stale_answers.min(answers.len());
                self.stale_answers -= stale;
                if let Some(pillar) = &mut self.pillar {
                    for answer in &answers[stale..] {
                        pillar.handle_trinx_response(*answer, &mut self.effects);
                    }
                }
            }
        }
        self.route_pending();
        self.flush_effects(out);
    }

    fn handle_link_lost(&mut self, peer: NodeId) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.handle_link_lost(peer);
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut stage::Out<Self>) {
        // Timeouts count ticks, and a long pause of this process counts as one tick, so a replica
        // does not suspect the leader because of its own stall.
        let ticked = now >= self.next_tick;
        if let Some(pillar) = self.pillar.as_mut().filter(|_| ticked) {
            self.next_tick = now + self.context.settings.tick();
            pillar.tick(&mut self.effects);
        }
        self.route_pending();
        if let Some(coordinator) = &mut self.coordinator {
            if ticked {
                coordinator.tick(&mut self.effects);
            }
            coordinator.end_turn();
        }
        self.route_pending();
        if let Some(pillar) = &mut self.pillar {
            pillar.flush_calls(&mut self.effects);
        }
        self.flush_effects(out);
    }

    fn deadline(&self) -> Option<Time> {
        self.pillar.as_ref().map(|_| self.next_tick)
    }

    fn retained(&self) -> usize {
        self.pillar.as_ref().map_or(0, Pillar::retained)
            + self.coordinator.as_ref().map_or(0, Coordinator::retained)
    }
}
