//! Runs all SplitBFT compartments on one thread, which is equivalent to plain PBFT.

use troika_broker::BrokerLane;
use troika_replica::Callee;
use troika_splitbft::{
    CompartmentKeys, CompartmentRequest, CompartmentResponse, Confirmation, ExecutionGate,
    Preparation, SignatureCache, Signed,
};
use troika_wire::epoch::MemberKeys;
use troika_wire::ordering::{Checkpoint, Lane, LaneInput, LaneOutput};
use troika_wire::stage::{Out, Stage, Time};
use troika_wire::{NodeId, ReplicaContext};

/// The broker, with the gate between it and the rest of the replica.
pub struct GatedBroker {
    broker: BrokerLane,
    gate: ExecutionGate,
}

pub fn new_lane(
    keys: CompartmentKeys,
    context: &ReplicaContext,
    member_keys: &MemberKeys,
) -> (GatedBroker, Callee<Vec<CompartmentRequest>, Vec<CompartmentResponse>>) {
    let cache = SignatureCache::default();
    let [preparing, confirming, executing] = keys.into_signers(context, member_keys, &cache);
    let (mut preparation, mut confirmation) =
        (Preparation::new(preparing), Confirmation::new(confirming));
    let handle_all = move |calls: Vec<CompartmentRequest>| {
        calls.into_iter().map(|call| call.dispatch(&mut preparation, &mut confirmation)).collect()
    };
    let (broker, gate) = (BrokerLane::new(context, cache), ExecutionGate::new(executing));
    (GatedBroker { broker, gate }, Callee::InProcess(Box::new(handle_all)))
}

impl Lane for GatedBroker {
    type LaneMessage = Signed<Checkpoint>;
    type TrustedRequest = CompartmentRequest;
    type TrustedResponse = CompartmentResponse;
}

impl Stage for GatedBroker {
    type Peer = <BrokerLane as Stage>::Peer;
    type Input = <BrokerLane as Stage>::Input;
    type Output = <BrokerLane as Stage>::Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: Self::Peer, out: &mut Out<Self>) {
        self.broker.handle_peer(now, from, message, out);
    }

    fn handle_input(&mut self, now: Time, input: Self::Input, out: &mut Out<Self>) {
        let input = match input {
            LaneInput::Node(message) => self.gate.forward(message),
            other => Some(other),
        };
        input.into_iter().for_each(|input| self.broker.handle_input(now, input, out));
    }

    fn handle_link_lost(&mut self, peer: NodeId) {
        self.broker.handle_link_lost(peer);
    }

    fn end_turn(&mut self, now: Time, out: &mut Out<Self>) {
        self.broker.end_turn(now, out);
        out.outputs.retain(|output| match output {
            LaneOutput::Execution(epoch, claim) => self.gate.accepts(*epoch, claim),
            _ => true,
        });
    }

    fn deadline(&self) -> Option<Time> {
        self.broker.deadline()
    }

    fn retained(&self) -> usize {
        self.broker.retained()
    }
}
