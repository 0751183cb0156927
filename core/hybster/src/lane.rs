//! One thread's worth of a replica: a pillar and, in the first lane, the coordinator.

use troika_wire::counters::{Answer, Call};
use troika_wire::ordering::{Lane, LaneInput, LaneOutput};
use troika_wire::stage::{Stage, Time};
use troika_wire::{NodeId, Seat};

use crate::coordinator::Coordinator;
use crate::internal::{Internal, Out, Report, Sibling};
use crate::messages::Message;
use crate::pillar::Pillar;

pub struct HybsterLane {
    pillar: Pillar,
    coordinator: Option<Coordinator>,
    tick: Time,
    next_tick: Time,
}

impl HybsterLane {
    pub fn new(seat: &Seat, index: u8) -> Self {
        Self {
            pillar: Pillar::new(seat.clone(), index),
            coordinator: (index == 0).then(|| Coordinator::new(seat.clone())),
            tick: seat.settings.tick(),
            next_tick: Time::ZERO,
        }
    }

    fn report(&mut self, report: Report, out: &mut Out) {
        match &mut self.coordinator {
            Some(coordinator) => coordinator.handle_report(report, out),
            None => out.output(LaneOutput::Sibling(0, Sibling(Internal::Report(report)))),
        }
    }

    /// Passes reports and commands to and fro until none is left.
    fn exchange(&mut self, out: &mut Out) {
        loop {
            for report in self.pillar.take_reports() {
                self.report(report, out);
            }
            let Some(coordinator) = &mut self.coordinator else { return };
            let commands = coordinator.take_commands();
            if commands.is_empty() {
                return;
            }
            for (pillar, command) in commands {
                match pillar {
                    0 => self.pillar.handle_command(command, out),
                    _ => {
                        out.output(LaneOutput::Sibling(pillar, Sibling(Internal::Command(command))))
                    }
                }
            }
        }
    }
}

impl Lane for HybsterLane {
    type Sibling = Sibling;
    type Call = Call;
    type Answer = Answer;
}

impl Stage for HybsterLane {
    type Peer = Message;
    type Input = LaneInput<Sibling, Answer>;
    type Output = LaneOutput<Sibling, Call>;

    fn handle_peer(&mut self, _: Time, from: NodeId, message: Message, out: &mut Out) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.heard_from(from);
        }
        self.pillar.handle_message(from, message, out);
    }

    fn handle_input(&mut self, _: Time, input: Self::Input, out: &mut Out) {
        match input {
            LaneInput::Node(input) => {
                if let Some(coordinator) = &mut self.coordinator {
                    coordinator.handle_input(input, out);
                }
            }
            LaneInput::Sibling(Sibling(Internal::Report(report))) => self.report(report, out),
            LaneInput::Sibling(Sibling(Internal::Command(command))) => {
                self.pillar.handle_command(command, out);
            }
            LaneInput::Trusted(answers) => {
                answers.into_iter().for_each(|answer| self.pillar.handle_answer(answer, out));
            }
        }
        self.exchange(out);
    }

    fn handle_link_lost(&mut self, peer: NodeId) {
        if let Some(coordinator) = &mut self.coordinator {
            coordinator.lost(peer);
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        // Timeouts count ticks, and a long pause of this process is one tick, so a replica does
        // not blame the leader for its own stall.
        let ticked = now >= self.next_tick;
        if ticked {
            self.next_tick = now + self.tick;
            self.pillar.tick(out);
        }
        self.exchange(out);
        if let Some(coordinator) = &mut self.coordinator {
            if ticked {
                coordinator.tick(out);
            }
            coordinator.end_turn();
        }
        self.exchange(out);
        self.pillar.flush_calls(out);
    }

    fn deadline(&self) -> Option<Time> {
        Some(self.next_tick)
    }

    fn retained(&self) -> usize {
        self.pillar.retained() + self.coordinator.as_ref().map_or(0, Coordinator::retained)
    }
}
