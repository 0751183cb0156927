//! A Byzantine replica. It runs the real stages and tampers with their input and output, but its
//! Troxy and TrInX stay correct.

mod conceal;
mod corrupt;

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::IndexedRandom;
use troika_broker::messages as broker;
use troika_hybster::messages::PillarMessage;
use troika_troxy as troxy;
use troika_wire::boundary::FromReplica;
use troika_wire::counters::{CounterRequest, CounterResponse};
use troika_wire::ordering::{LaneInput, ToOrdering};
use troika_wire::stage::{Recipient, Time};
use troika_wire::{NodeId, View};

pub use self::conceal::Concealment;
pub(crate) use self::corrupt::flip_bit;
use crate::Rng;
use crate::node::{
    LocalMessage, NodeEffects, NodeInput, Packet, SimulatedNode, StagePort, to_troxy,
};

const HISTORY_MAX: usize = 256;

/// Each number is a probability. The default is correct behavior.
#[derive(Clone, Debug, Default)]
pub struct ByzantineBehavior {
    pub lie: f64,
    pub withhold: f64,
    pub replay: f64,
    pub skip_counter: f64,
    /// The replica never orders bundles from this node's Troxy.
    pub censor: Option<NodeId>,
    /// The replica gives its Troxy no receipts, so every reply vote needs all correct replicas.
    pub withholds_receipts: bool,
    pub conceal: Option<Concealment>,
    /// The pillars send and certify nothing, and a test script acts in their place.
    pub scripted: bool,
}

impl ByzantineBehavior {
    pub fn random(rng: &mut Rng, nodes: u8, leads_next_view: bool) -> Self {
        if rng.random_bool(0.5) {
            let choices = match leads_next_view && rng.random_bool(0.7) {
                true => &[Concealment::InventPrepares, Concealment::FalseNewView][..],
                false => &Concealment::ALL,
            };
            return Self { conceal: choices.choose(rng).copied(), ..Self::default() };
        }
        Self::random_generic(rng, nodes)
    }

    /// Random faults that do not depend on Hybster's view change.
    pub fn random_generic(rng: &mut Rng, nodes: u8) -> Self {
        let mut sometimes =
            |rate: f64| if rng.random_bool(0.5) { rng.random_range(0.0..rate) } else { 0.0 };
        Self {
            lie: sometimes(1.0),
            withhold: sometimes(1.0),
            replay: sometimes(0.2),
            skip_counter: sometimes(0.002),
            withholds_receipts: rng.random_bool(0.3),
            censor: rng.random_bool(0.3).then(|| NodeId(rng.random_range(0..nodes))),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct ByzantineReplica {
    pub behavior: ByzantineBehavior,
    /// The messages that its pillars have received, oldest first.
    pub received: Vec<(u8, PillarMessage)>,
    receipts: Vec<FromReplica>,
    /// Nodes from which decisions in views up to `hidden_view` are hidden.
    victims: BTreeSet<NodeId>,
    hidden_view: View,
}

impl ByzantineReplica {
    pub(crate) fn set_victims(&mut self, victims: BTreeSet<NodeId>, view: View) {
        self.victims = victims;
        self.hidden_view = view;
    }

    pub(crate) fn handle(
        &mut self,
        node: &mut SimulatedNode,
        now: Time,
        node_input: NodeInput,
        rng: &mut Rng,
    ) -> NodeEffects {
        let mut forged = NodeEffects::default();
        let honest = match node_input {
            NodeInput::Local(LocalMessage::Trinx(pillar, calls)) => {
                let answers = calls.iter().map(|call| self.call(node, pillar, call)).collect();
                forged.output(LocalMessage::Lane(pillar, LaneInput::Trusted(answers)));
                return forged;
            }
            NodeInput::Local(LocalMessage::Lane(
                _,
                LaneInput::Node(ToOrdering::Submit(bundle)),
            ))
            | NodeInput::Packet(_, Packet::Lane(_, _, PillarMessage::Forward(bundle)))
            | NodeInput::Packet(_, Packet::Broker(_, broker::BrokerMessage::Forward(bundle)))
                if self.behavior.censor == Some(bundle.id().origin) =>
            {
                return forged;
            }
            NodeInput::Packet(from, Packet::Lane(pillar, epoch, message)) => {
                if epoch == node.trinx_driver.context.members.epoch() {
                    self.forge_view_change(&mut node.trinx_driver, pillar, &message, &mut forged);
                }
                push_bounded(&mut self.received, (pillar, message.clone()));
                node.handle(now, NodeInput::Packet(from, Packet::Lane(pillar, epoch, message)))
            }
            node_input @ (NodeInput::Packet(_, Packet::Troxy(_))
            | NodeInput::Local(
                LocalMessage::Troxy(_) | LocalMessage::Authenticator(_) | LocalMessage::Admin(_),
            )
            | NodeInput::EndTurn(StagePort::Troxy | StagePort::Admin)) => {
                return node.handle(now, node_input);
            }
            node_input => node.handle(now, node_input),
        };
        self.tamper(node, honest, &mut forged, rng);
        self.inject_faults(node, &mut forged, rng);
        forged
    }

    fn call(&self, node: &mut SimulatedNode, pillar: u8, call: &CounterRequest) -> CounterResponse {
        match call {
            CounterRequest::Certify(statement)
                if self.behavior.scripted
                    || self.blocks_certification(&node.trinx_driver.context, statement) =>
            {
                CounterResponse::Refused
            }
            _ => node.trinx_driver.answer(pillar, call),
        }
    }

    fn tamper(
        &mut self,
        node: &SimulatedNode,
        honest: NodeEffects,
        out: &mut NodeEffects,
        rng: &mut Rng,
    ) {
        for (recipient, packet) in honest.sends {
            for to in node.trinx_driver.context.others().filter(|to| recipient.includes(*to)) {
                let hidden =
                    matches!(&packet, Packet::Lane(_, _, message) if self.hides(to, message));
                if hidden || self.behavior.scripted || rng.random_bool(self.behavior.withhold) {
                    continue;
                }
                let lie = rng.random_bool(self.behavior.lie / 4.0).then(|| flip_bit(&packet, rng));
                out.send(to, lie.flatten().unwrap_or_else(|| packet.clone()));
            }
        }
        for mut message in honest.outputs {
            if let LocalMessage::Troxy(troxy::Input::Replica(said)) = &mut message
                && matches!(
                    said,
                    FromReplica::Executed { .. }
                        | FromReplica::Replies(..)
                        | FromReplica::Status(_)
                )
            {
                if self.behavior.withholds_receipts || rng.random_bool(self.behavior.withhold) {
                    continue;
                }
                if rng.random_bool(self.behavior.lie) {
                    corrupt::corrupt_troxy_message(said, rng);
                }
                push_bounded(&mut self.receipts, said.clone());
            }
            if rng.random_bool(self.behavior.lie / 4.0) {
                corrupt::corrupt_ordering_input(&message, out, rng);
            }
            out.output(message);
        }
    }

    fn inject_faults(&mut self, node: &mut SimulatedNode, out: &mut NodeEffects, rng: &mut Rng) {
        let epoch = node.trinx_driver.context.members.epoch();
        // Replays trigger further replays, so the rate must be low enough for them to stop.
        if rng.random_bool(self.behavior.replay / node.trinx_driver.context.members.size() as f64) {
            if let Some((pillar, message)) = self.received.choose(rng).cloned() {
                if let PillarMessage::Prepare(_, batch) = &message {
                    let old = batch.bundles().first().cloned().map(PillarMessage::Forward);
                    out.sends
                        .extend(old.map(|old| (Recipient::Others, Packet::Lane(0, epoch, old))));
                }
                out.broadcast(Packet::Lane(pillar, epoch, message));
            }
            out.outputs.extend(self.receipts.choose(rng).map(to_troxy));
        }
        if rng.random_bool(self.behavior.skip_counter) {
            let pillar = rng.random_range(0..node.trinx_driver.context.settings.pillars);
            let at = node.trinx_driver.counter(pillar);
            let (view, order) = match rng.random_bool(0.5) {
                true => (at.view, at.order + rng.random_range(1..5)),
                false => (at.view + rng.random_range(1..3), 0),
            };
            node.trinx_driver.skip_counter(pillar, view, order);
            let suspicion =
                node.trinx_driver.suspicion(*[view, u64::MAX].choose(rng).unwrap_or(&view));
            out.sends.extend(
                suspicion.map(|message| (Recipient::Others, Packet::Lane(0, epoch, message))),
            );
        }
    }
}

fn push_bounded<T>(memory: &mut Vec<T>, item: T) {
    if memory.len() == 2 * HISTORY_MAX {
        memory.drain(..HISTORY_MAX);
    }
    memory.push(item);
}
