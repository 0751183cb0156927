//! Runs the broker as a replica's only lane. Each epoch gets a new broker, and there is none before
//! the first epoch.

use troika_splitbft::{
    CompartmentRequest, CompartmentResponse, SignatureCache, SignatureVerifier, Signed,
};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Checkpoint, Lane, LaneInput, LaneOutput, ToOrdering};
use troika_wire::stage::{Out, Stage, Time};
use troika_wire::{Epoch, NodeId, ReplicaContext};

use crate::broker::Broker;
use crate::messages::BrokerMessage;

pub struct BrokerLane {
    verifier: SignatureVerifier,
    broker: Option<Broker>,
    next_tick: Time,
    /// Requests from this turn, which are sent to the compartments together.
    calls: Vec<CompartmentRequest>,
}

impl BrokerLane {
    pub fn new(context: &ReplicaContext, cache: SignatureCache) -> Self {
        let verifier = SignatureVerifier { context: context.clone(), cache };
        Self { verifier, broker: None, next_tick: Time::ZERO, calls: Vec::new() }
    }

    fn enter_epoch(&mut self, certificate: Box<EpochCertificate>) {
        self.verifier.context.members = certificate.members().clone();
        self.broker = Some(Broker::new(self.verifier.clone(), certificate, self.broker.take()));
    }

    fn flush_effects(&mut self, out: &mut Out<Self>) {
        let epoch = self.verifier.context.epoch();
        let Some(broker) = &mut self.broker else { return };
        out.sends.extend(broker.out.sends.drain(..).map(|(to, message)| (to, (epoch, message))));
        out.outputs.append(&mut broker.out.outputs);
        self.calls.append(&mut broker.calls);
    }
}

impl Lane for BrokerLane {
    /// A checkpoint vote from the execution gate.
    type LaneMessage = Signed<Checkpoint>;
    type TrustedRequest = CompartmentRequest;
    type TrustedResponse = CompartmentResponse;
}

impl Stage for BrokerLane {
    type Peer = (Epoch, BrokerMessage);
    type Input = LaneInput<Signed<Checkpoint>, CompartmentResponse>;
    type Output = LaneOutput<Signed<Checkpoint>, CompartmentRequest>;

    fn handle_peer(&mut self, _: Time, from: NodeId, sent: Self::Peer, out: &mut Out<Self>) {
        let (epoch, message) = sent;
        let context = &self.verifier.context;
        let is_current = epoch == context.epoch() && context.others().any(|one| one == from);
        if let Some(broker) = self.broker.as_mut().filter(|_| is_current) {
            broker.handle_message(from, message);
        }
        self.flush_effects(out);
    }

    fn handle_input(&mut self, _: Time, input: Self::Input, out: &mut Out<Self>) {
        let epoch = self.verifier.context.epoch();
        match (input, &mut self.broker) {
            (LaneInput::Node(ToOrdering::Enter(certificate)), _) => self.enter_epoch(certificate),
            (LaneInput::Node(input), Some(broker)) => broker.handle_input(input),
            (LaneInput::Lane(vote), Some(broker)) => broker.send_checkpoint_vote(vote),
            (LaneInput::Trusted(answers), Some(broker)) => {
                for (_, vote) in answers.into_iter().flatten().filter(|(of, _)| *of == epoch) {
                    broker.handle_own_vote(vote);
                }
            }
            (_, None) => {}
        }
        self.flush_effects(out);
    }

    fn handle_link_lost(&mut self, peer: NodeId) {
        if let Some(broker) = &mut self.broker {
            broker.handle_link_lost(peer);
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out<Self>) {
        let Some(broker) = &mut self.broker else { return };
        // A long pause of this process counts as one tick, so it does not cause a suspicion.
        let ticked = now >= self.next_tick;
        if ticked {
            self.next_tick = now + self.verifier.context.settings.tick();
        }
        broker.end_turn(ticked);
        self.flush_effects(out);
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
    use troika_splitbft::QuorumProof;
    use troika_wire::epoch::EpochStart;
    use troika_wire::{Incarnation, Membership, Protocol, Settings};

    use super::*;
    use crate::messages::BrokerProgress;

    #[test]
    fn a_peer_that_sends_an_invalid_proof_is_ignored_until_the_next_tick() {
        let (incarnation, base) = (Incarnation([1; 16]), Checkpoint::default());
        let members = Membership::new(1, vec![incarnation; 4], base, NodeId(0)).unwrap();
        let start = EpochStart { members: members.clone(), follows: None, successor: None };
        let (settings, protocol) = (Settings::default(), Protocol::SplitBft);
        let context = ReplicaContext { me: NodeId(0), incarnation, members, settings, protocol };
        let mut lane = BrokerLane::new(&context, SignatureCache::default());
        lane.enter_epoch(Box::new(EpochCertificate { start, signatures: Vec::new() }));

        let answers = |lane: &mut BrokerLane, from, message| {
            let mut out = Out::<BrokerLane>::default();
            lane.handle_peer(Time::ZERO, NodeId(from), (1, message), &mut out);
            !out.sends.is_empty()
        };
        let requested_view = || {
            BrokerMessage::Progress(BrokerProgress {
                view: 0,
                established: true,
                requested_view: 1,
                stable: 0,
                next_decision: 1,
            })
        };
        let forgery = QuorumProof { statement: Checkpoint { order: 64, ..base }, by: Vec::new() };
        assert!(!answers(&mut lane, 1, BrokerMessage::Stable(forgery)));
        assert!(
            !answers(&mut lane, 2, requested_view()) && !answers(&mut lane, 1, requested_view())
        );
        lane.end_turn(Time::ZERO, &mut Out::<BrokerLane>::default());
        assert!(
            answers(&mut lane, 1, requested_view()),
            "the broker did not join a view request made by f+1 nodes"
        );
    }
}
