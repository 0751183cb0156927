//! A Byzantine replica. It runs the real stages and tampers with all that goes in and out of
//! them, but its Troxy and its TrInX stay honest.

mod conceal;
mod lies;

use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::IndexedRandom;
use troika_broker::messages as broker;
use troika_hybster::messages::Message;
use troika_troxy as troxy;
use troika_wire::boundary::FromReplica;
use troika_wire::counters::{Answer, Call};
use troika_wire::ordering::{LaneInput, ToOrdering};
use troika_wire::stage::{Recipient, Time};
use troika_wire::{NodeId, View};

pub use self::conceal::Concealment;
pub(crate) use self::lies::garble;
use crate::Rng;
use crate::node::{Local, Node, Packet, Port, Reaction, Stimulus, to_troxy};

const MEMORY: usize = 256;

/// Each number is how often it does so. The default behaves well.
#[derive(Clone, Debug, Default)]
pub struct Tactics {
    pub lie: f64,
    pub withhold: f64,
    pub replay: f64,
    pub burn: f64,
    /// It never orders this Troxy's bundles.
    pub censor: Option<NodeId>,
    /// It gives its Troxy no receipts, so every vote needs all correct replicas.
    pub stamps_nothing: bool,
    pub conceal: Option<Concealment>,
    /// Its pillars say nothing and certify nothing, and a script acts in their place.
    pub scripted: bool,
}

impl Tactics {
    pub fn random(rng: &mut Rng, nodes: u8, leads_next_view: bool) -> Self {
        if rng.random_bool(0.5) {
            let tricks = match leads_next_view && rng.random_bool(0.7) {
                true => &[Concealment::InventPrepares, Concealment::FalseNewView][..],
                false => &Concealment::ALL,
            };
            return Self { conceal: tricks.choose(rng).copied(), ..Self::default() };
        }
        Self::random_vandalism(rng, nodes)
    }

    /// Those that do not rest on how Hybster changes its view.
    pub fn random_vandalism(rng: &mut Rng, nodes: u8) -> Self {
        let mut sometimes =
            |rate: f64| if rng.random_bool(0.5) { rng.random_range(0.0..rate) } else { 0.0 };
        Self {
            lie: sometimes(1.0),
            withhold: sometimes(1.0),
            replay: sometimes(0.2),
            burn: sometimes(0.002),
            stamps_nothing: rng.random_bool(0.3),
            censor: rng.random_bool(0.3).then(|| NodeId(rng.random_range(0..nodes))),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct Traitor {
    pub tactics: Tactics,
    /// What its pillars have been sent, latest last.
    pub overheard: Vec<(u8, Message)>,
    receipts: Vec<FromReplica>,
    /// Kept from learning what is decided in views up to `hidden_view`.
    victims: BTreeSet<NodeId>,
    hidden_view: View,
}

impl Traitor {
    pub(crate) fn deceive(&mut self, victims: BTreeSet<NodeId>, view: View) {
        self.victims = victims;
        self.hidden_view = view;
    }

    pub(crate) fn react(
        &mut self,
        node: &mut Node,
        now: Time,
        stimulus: Stimulus,
        rng: &mut Rng,
    ) -> Reaction {
        let mut forged = Reaction::default();
        let honest = match stimulus {
            Stimulus::Local(Local::Trinx(pillar, calls)) => {
                let answers = calls.iter().map(|call| self.call(node, pillar, call)).collect();
                forged.output(Local::Lane(pillar, LaneInput::Trusted(answers)));
                return forged;
            }
            Stimulus::Local(Local::Lane(_, LaneInput::Node(ToOrdering::Submit(bundle))))
            | Stimulus::Packet(_, Packet::Lane(_, _, Message::Forward(bundle)))
            | Stimulus::Packet(_, Packet::Broker(_, broker::Message::Forward(bundle)))
                if self.tactics.censor == Some(bundle.id().origin) =>
            {
                return forged;
            }
            Stimulus::Packet(from, Packet::Lane(pillar, epoch, message)) => {
                if epoch == node.forger.seat.members.epoch() {
                    self.conspire(&mut node.forger, pillar, &message, &mut forged);
                }
                remember(&mut self.overheard, (pillar, message.clone()));
                node.react(now, Stimulus::Packet(from, Packet::Lane(pillar, epoch, message)))
            }
            stimulus @ (Stimulus::Packet(_, Packet::Troxy(_))
            | Stimulus::Local(Local::Troxy(_) | Local::Notary(_))
            | Stimulus::EndTurn(Port::Troxy)) => return node.react(now, stimulus),
            stimulus => node.react(now, stimulus),
        };
        self.tamper(node, honest, &mut forged, rng);
        self.meddle(node, &mut forged, rng);
        forged
    }

    fn call(&self, node: &mut Node, pillar: u8, call: &Call) -> Answer {
        match call {
            Call::Certify(statement)
                if self.tactics.scripted || self.holds_back(&node.forger.seat, statement) =>
            {
                Answer::Refused
            }
            _ => node.forger.answer(pillar, call),
        }
    }

    fn tamper(&mut self, node: &Node, honest: Reaction, out: &mut Reaction, rng: &mut Rng) {
        for (recipient, packet) in honest.sends {
            for to in node.forger.seat.others().filter(|to| recipient.includes(*to)) {
                let hidden =
                    matches!(&packet, Packet::Lane(_, _, message) if self.hides(to, message));
                if hidden || self.tactics.scripted || rng.random_bool(self.tactics.withhold) {
                    continue;
                }
                let lie = rng.random_bool(self.tactics.lie / 4.0).then(|| garble(&packet, rng));
                out.send(to, lie.flatten().unwrap_or_else(|| packet.clone()));
            }
        }
        for mut message in honest.outputs {
            if let Local::Troxy(troxy::Input::Replica(said)) = &mut message
                && matches!(
                    said,
                    FromReplica::Executed { .. }
                        | FromReplica::Replies(..)
                        | FromReplica::Status(_)
                )
            {
                if self.tactics.stamps_nothing || rng.random_bool(self.tactics.withhold) {
                    continue;
                }
                if rng.random_bool(self.tactics.lie) {
                    lies::mislead_troxy(said, rng);
                }
                remember(&mut self.receipts, said.clone());
            }
            if rng.random_bool(self.tactics.lie / 4.0) {
                lies::mislead_ordering(&message, out, rng);
            }
            out.output(message);
        }
    }

    fn meddle(&mut self, node: &mut Node, out: &mut Reaction, rng: &mut Rng) {
        let epoch = node.forger.seat.members.epoch();
        // Its own replays come back as more to react to, so they must stay rare enough to die out.
        if rng.random_bool(self.tactics.replay / node.forger.seat.members.size() as f64) {
            if let Some((pillar, message)) = self.overheard.choose(rng).cloned() {
                if let Message::Prepare(_, batch) = &message {
                    let old = batch.bundles().first().cloned().map(Message::Forward);
                    out.sends
                        .extend(old.map(|old| (Recipient::Others, Packet::Lane(0, epoch, old))));
                }
                out.broadcast(Packet::Lane(pillar, epoch, message));
            }
            out.outputs.extend(self.receipts.choose(rng).map(to_troxy));
        }
        if rng.random_bool(self.tactics.burn) {
            let pillar = rng.random_range(0..node.forger.seat.settings.pillars);
            let at = node.forger.counter(pillar);
            let (view, order) = match rng.random_bool(0.5) {
                true => (at.view, at.order + rng.random_range(1..5)),
                false => (at.view + rng.random_range(1..3), 0),
            };
            node.forger.burn(pillar, view, order);
            let suspicion = node.forger.suspicion(*[view, u64::MAX].choose(rng).unwrap_or(&view));
            out.sends.extend(
                suspicion.map(|message| (Recipient::Others, Packet::Lane(0, epoch, message))),
            );
        }
    }
}

fn remember<T>(memory: &mut Vec<T>, item: T) {
    if memory.len() == 2 * MEMORY {
        memory.drain(..MEMORY);
    }
    memory.push(item);
}
