//! The broker as the one lane of a replica. Each epoch gets a new one, and until the first there
//! is none.

use troika_splitbft::{Answer, Call, Memo, Signed, Verifier};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Checkpoint, Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::{Out, Stage, Time};
use troika_wire::{Epoch, NodeId, ReplicaContext};

use crate::broker::Broker;
use crate::messages::Message;

pub struct BrokerLane {
    verifier: Verifier,
    broker: Option<Broker>,
    next_tick: Time,
    /// This turn's, which go to the compartments together.
    calls: Vec<Call>,
}

impl BrokerLane {
    pub fn new(seat: &ReplicaContext, memo: Memo) -> Self {
        let verifier = Verifier { seat: seat.clone(), memo };
        Self { verifier, broker: None, next_tick: Time::ZERO, calls: Vec::new() }
    }

    fn epoch(&self) -> Epoch {
        self.verifier.seat.members.epoch()
    }

    fn enter(&mut self, certificate: Box<EpochCertificate>) {
        self.verifier.seat.members = certificate.members().clone();
        self.broker = Some(Broker::new(self.verifier.clone(), certificate, self.broker.take()));
    }

    fn pass_on_effects(&mut self, out: &mut Out<Self>) {
        let epoch = self.epoch();
        let Some(broker) = &mut self.broker else { return };
        out.sends.extend(broker.out.sends.drain(..).map(|(to, message)| (to, (epoch, message))));
        out.outputs.append(&mut broker.out.outputs);
        self.calls.append(&mut broker.calls);
    }
}

impl Lane for BrokerLane {
    /// From the gate.
    type Sibling = Signed<Checkpoint>;
    type Call = Call;
    type Answer = Answer;
}

impl Stage for BrokerLane {
    type Peer = (Epoch, Message);
    type Input = LaneInput<Signed<Checkpoint>, Answer>;
    type Output = LaneOutput<Signed<Checkpoint>, Call>;

    fn handle_peer(
        &mut self,
        _: Time,
        from: NodeId,
        (epoch, message): Self::Peer,
        out: &mut Out<Self>,
    ) {
        let is_current =
            epoch == self.epoch() && self.verifier.seat.others().any(|one| one == from);
        if let Some(broker) = self.broker.as_mut().filter(|_| is_current) {
            broker.handle_message(from, message);
        }
        self.pass_on_effects(out);
    }

    fn handle_input(&mut self, _: Time, input: Self::Input, out: &mut Out<Self>) {
        let epoch = self.epoch();
        match (input, &mut self.broker) {
            (LaneInput::Node(ToOrdering::Enter(certificate)), _) => self.enter(certificate),
            (LaneInput::Node(input), Some(broker)) => broker.handle_input(input),
            (LaneInput::Sibling(vote), Some(broker)) => broker.send_checkpoint_vote(vote),
            (LaneInput::Trusted(answers), Some(broker)) => {
                let current = answers.into_iter().flatten().filter(|(of, _)| *of == epoch);
                current.for_each(|(_, vote)| broker.handle_own_vote(vote));
            }
            (_, None) => {}
        }
        self.pass_on_effects(out);
    }

    fn handle_link_lost(&mut self, peer: NodeId) {
        if let Some(broker) = &mut self.broker {
            broker.lost(peer);
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out<Self>) {
        let Some(broker) = &mut self.broker else { return };
        // A long pause of this process is one tick, so it does not blame the leader for that.
        let ticked = now >= self.next_tick;
        if ticked {
            self.next_tick = now + self.verifier.seat.settings.tick();
        }
        broker.end_turn(ticked);
        self.pass_on_effects(out);
        if !self.calls.is_empty() {
            out.output(LaneOutput::Trusted(std::mem::take(&mut self.calls)));
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.broker.as_ref().map(|_| self.next_tick)
    }

    fn retained(&self) -> usize {
        self.broker.as_ref().map_or(0, Broker::retained)
    }
}

#[cfg(test)]
mod tests {
    use troika_splitbft::Proven;
    use troika_wire::epoch::EpochStart;
    use troika_wire::{Incarnation, Membership, Protocol, Settings};

    use super::*;
    use crate::messages::Progress;

    #[test]
    fn a_peer_that_sends_a_forgery_is_not_heard_until_the_next_tick() {
        let (incarnation, base) = (Incarnation([1; 16]), Checkpoint::default());
        let members = Membership::new(1, vec![incarnation; 4], base, NodeId(0)).unwrap();
        let start = EpochStart { members: members.clone(), follows: None, successor: None };
        let (settings, protocol) = (Settings::default(), Protocol::SplitBft);
        let seat = ReplicaContext { me: NodeId(0), incarnation, members, settings, protocol };
        let mut lane = BrokerLane::new(&seat, Memo::default());
        lane.enter(Box::new(EpochCertificate { start, signatures: Vec::new() }));

        let answers = |lane: &mut BrokerLane, from, message| {
            let mut out = Out::<BrokerLane>::default();
            lane.handle_peer(Time::ZERO, NodeId(from), (1, message), &mut out);
            !out.sends.is_empty()
        };
        let wish = || {
            Message::Progress(Progress {
                view: 0,
                established: true,
                wish: 1,
                stable: 0,
                next_decision: 1,
            })
        };
        let forgery = Proven { statement: Checkpoint { order: 64, ..base }, by: Vec::new() };
        assert!(!answers(&mut lane, 1, Message::Stable(forgery)));
        assert!(!answers(&mut lane, 2, wish()) && !answers(&mut lane, 1, wish()));
        lane.end_turn(Time::ZERO, &mut Out::<BrokerLane>::default());
        assert!(answers(&mut lane, 1, wish()), "it did not join a wish that f+1 have");
    }
}
