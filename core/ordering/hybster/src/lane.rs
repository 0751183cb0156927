//! One thread's worth of a replica: a pillar and, in the first lane, the coordinator. Each epoch
//! gets new ones, and until the first there are none.

use troika_wire::counters::{Answer, Call};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::{self, Stage, Time};
use troika_wire::{Epoch, NodeId, ReplicaContext};

use crate::coordinator::Coordinator;
use crate::internal::{Internal, Out, Sibling};
use crate::messages::Message;
use crate::pillar::Pillar;

pub struct HybsterLane {
    seat: ReplicaContext,
    index: u8,
    pillar: Option<Pillar>,
    coordinator: Option<Coordinator>,
    /// TrInX's answers that are still to come for an earlier epoch's pillar.
    stale_answers: usize,
    next_tick: Time,
    /// This turn's effects, before they are marked with the epoch.
    unmarked: Out,
}

impl HybsterLane {
    pub fn new(seat: &ReplicaContext, index: u8) -> Self {
        Self {
            seat: seat.clone(),
            index,
            pillar: None,
            coordinator: None,
            stale_answers: 0,
            next_tick: Time::ZERO,
            unmarked: Out::default(),
        }
    }

    fn epoch(&self) -> Epoch {
        self.seat.members.epoch()
    }

    fn enter(&mut self, certificate: EpochCertificate) {
        self.seat.members = certificate.members().clone();
        let ended = self.pillar.replace(Pillar::new(self.seat.clone(), self.index));
        self.stale_answers += ended.map_or(0, |pillar| pillar.unanswered()) + 1;
        if self.index == 0 {
            for lane in 1..self.seat.settings.pillars {
                self.tell(lane, Internal::Enter(Box::new(certificate.clone())));
            }
            let predecessor = self.coordinator.take();
            self.coordinator =
                Some(Coordinator::new(self.seat.clone(), predecessor, &mut self.unmarked));
        }
        self.unmarked.output(LaneOutput::Trusted(vec![Call::Enter(Box::new(certificate))]));
    }

    /// Takes a message for this lane, or passes it to its own.
    fn tell(&mut self, lane: u8, message: Internal) {
        match (message, &mut self.pillar, &mut self.coordinator) {
            (message, ..) if lane != self.index => {
                self.unmarked.output(LaneOutput::Sibling(lane, Sibling(self.epoch(), message)));
            }
            (Internal::Enter(certificate), ..) => self.enter(*certificate),
            (Internal::Command(command), Some(pillar), _) => {
                pillar.handle_command(command, &mut self.unmarked)
            }
            (Internal::Report(report), _, Some(coordinator)) => {
                coordinator.handle_report(report, &mut self.unmarked)
            }
            _ => {}
        }
    }

    /// Passes reports and commands to and fro until none is left.
    fn exchange(&mut self) {
        loop {
            for report in self.pillar.as_mut().map(Pillar::take_reports).unwrap_or_default() {
                self.tell(0, Internal::Report(report));
            }
            let commands =
                self.coordinator.as_mut().map(Coordinator::take_commands).unwrap_or_default();
            if commands.is_empty() {
                return;
            }
            commands
                .into_iter()
                .for_each(|(lane, command)| self.tell(lane, Internal::Command(command)));
        }
    }

    fn mark(&mut self, out: &mut stage::Out<Self>) {
        let epoch = self.epoch();
        out.sends.extend(self.unmarked.sends.drain(..).map(|(to, message)| (to, (epoch, message))));
        out.outputs.append(&mut self.unmarked.outputs);
    }
}

impl Lane for HybsterLane {
    type Sibling = Sibling;
    type Call = Call;
    type Answer = Answer;
}

impl Stage for HybsterLane {
    type Peer = (Epoch, Message);
    type Input = LaneInput<Sibling, Answer>;
    type Output = LaneOutput<Sibling, Call>;

    fn handle_peer(
        &mut self,
        _: Time,
        from: NodeId,
        (epoch, message): Self::Peer,
        out: &mut stage::Out<Self>,
    ) {
        let Some(pillar) = self.pillar.as_mut().filter(|_| epoch == self.seat.members.epoch())
        else {
            return;
        };
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.heard_from(from);
        }
        pillar.handle_message(from, message, &mut self.unmarked);
        self.mark(out);
    }

    fn handle_input(&mut self, _: Time, input: Self::Input, out: &mut stage::Out<Self>) {
        match input {
            LaneInput::Node(ToOrdering::Enter(certificate)) => self.enter(*certificate),
            LaneInput::Node(input) => {
                if let Some(coordinator) = &mut self.coordinator {
                    coordinator.handle_input(input, &mut self.unmarked);
                }
            }
            LaneInput::Sibling(Sibling(epoch, message)) if epoch >= self.epoch() => {
                self.tell(self.index, message)
            }
            LaneInput::Sibling(_) => {}
            LaneInput::Trusted(answers) => {
                let stale = self.stale_answers.min(answers.len());
                self.stale_answers -= stale;
                if let Some(pillar) = &mut self.pillar {
                    answers[stale..]
                        .iter()
                        .for_each(|answer| pillar.handle_answer(*answer, &mut self.unmarked));
                }
            }
        }
        self.exchange();
        self.mark(out);
    }

    fn handle_link_lost(&mut self, peer: NodeId) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.lost(peer);
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut stage::Out<Self>) {
        // Timeouts count ticks, and a long pause of this process is one tick, so a replica does
        // not blame the leader for its own stall.
        let ticked = now >= self.next_tick;
        if let Some(pillar) = self.pillar.as_mut().filter(|_| ticked) {
            self.next_tick = now + self.seat.settings.tick();
            pillar.tick(&mut self.unmarked);
        }
        self.exchange();
        if let Some(coordinator) = &mut self.coordinator {
            if ticked {
                coordinator.tick(&mut self.unmarked);
            }
            coordinator.end_turn();
        }
        self.exchange();
        if let Some(pillar) = &mut self.pillar {
            pillar.flush_calls(&mut self.unmarked);
        }
        self.mark(out);
    }

    fn deadline(&self) -> Option<Time> {
        self.pillar.as_ref().map(|_| self.next_tick)
    }

    fn retained(&self) -> usize {
        self.pillar.as_ref().map_or(0, Pillar::retained)
            + self.coordinator.as_ref().map_or(0, Coordinator::retained)
    }
}
