//! What the attacker's brokers do to the messages that honest ones would send.

use rand::RngExt;
use troika_broker::messages::Message;
use troika_splitbft::{
    Call, Commit, Dossier, Prepare, Proposal, Signed, Statement, ToConfirmation, ViewChange,
};
use troika_wire::NodeId;
use troika_wire::bundle::Batch;
use troika_wire::keyring::Role;
use troika_wire::ordering::{FromOrdering, LaneInput, ToOrdering};

use super::Takeover;
use crate::Rng;
use crate::compartments::Compartments;
use crate::node::{Local, Packet, Reaction, Stimulus};
use crate::traitor::garble;

/// Each number is how often. The default behaves well.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mischief {
    pub withhold: f64,
    pub garble: f64,
    /// With stolen keys: odd nodes are told of an empty batch, and a VIEW-CHANGE admits nothing.
    pub lie: f64,
    /// No compartment is told of a stable checkpoint, so they still take batches below one.
    pub hoards_checkpoints: bool,
}

impl Mischief {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let mut sometimes =
            |rate: f64| if rng.random_bool(0.5) { rng.random_range(0.0..rate) } else { 0.0 };
        Self {
            withhold: sometimes(0.5),
            garble: sometimes(0.2),
            lie: sometimes(2.0).min(1.0),
            ..Self::default()
        }
    }
}

impl Takeover {
    pub(crate) fn intercept(&mut self, own: &Compartments, stimulus: &mut Stimulus) {
        let loot = self.loot.entry(own.copies[0].epoch()).or_default();
        match stimulus {
            Stimulus::Local(Local::Compartments(calls)) => {
                calls.iter().for_each(|call| loot.add_call(call));
                let is_checkpoint =
                    |call: &Call| matches!(call, Call::Confirmation(ToConfirmation::Stabilize(_)));
                calls.retain(|call| !(self.mischief.hoards_checkpoints && is_checkpoint(call)));
            }
            Stimulus::Local(Local::Lane(_, LaneInput::Node(ToOrdering::Submit(bundle)))) => {
                loot.bundles.push(bundle.clone())
            }
            _ => {}
        }
    }

    pub(crate) fn tamper(&self, own: &Compartments, reaction: &mut Reaction, rng: &mut Rng) {
        if self.mischief.hoards_checkpoints {
            reaction
                .outputs
                .retain(|output| !matches!(output, Local::Gate(_, FromOrdering::Stable(..))));
        }
        for (recipient, packet) in std::mem::take(&mut reaction.sends) {
            let Packet::Broker(epoch, message) = &packet else {
                reaction.sends.push((recipient, packet));
                continue;
            };
            for to in own.copies[0].seat().others().filter(|to| recipient.includes(*to)) {
                let lie = rng.random_bool(self.mischief.lie).then(|| self.lie(own, to, message));
                let told = lie.flatten().map_or(packet.clone(), |lie| Packet::Broker(*epoch, lie));
                let garbled = rng.random_bool(self.mischief.garble).then(|| garble(&told, rng));
                if !rng.random_bool(self.mischief.withhold) {
                    reaction.send(to, garbled.flatten().unwrap_or(told));
                }
            }
        }
    }

    pub(super) fn forge<T: Statement>(
        &self,
        own: &Compartments,
        statement: T,
    ) -> Option<Signed<T>> {
        let voter = &own.copies[T::SIGNER as usize];
        self.holds(voter.seat().me, T::SIGNER).then(|| voter.sign(statement))?
    }

    fn holds(&self, node: NodeId, role: Role) -> bool {
        self.stolen.contains(&(node, role))
    }

    fn lie(&self, own: &Compartments, to: NodeId, truth: &Message) -> Option<Message> {
        let empty = |real: Proposal| Proposal { batch: Batch::empty().digest(), ..real };
        Some(match truth {
            Message::ViewChange(real) => {
                let (view, checkpoint) = (real.view, real.floor());
                let denial =
                    self.forge(own, ViewChange { view, checkpoint, committed: Vec::new() })?;
                let (view_changes, checkpoint) = (vec![denial], real.checkpoint.clone());
                Message::ViewChange(Box::new(Dossier {
                    view,
                    view_changes,
                    checkpoint,
                    prepared: Vec::new(),
                }))
            }
            _ if to.0.is_multiple_of(2) => return None,
            Message::PrePrepare(real, _) => Message::PrePrepare(
                self.forge(own, Prepare(empty(real.statement.0)))?,
                Batch::empty(),
            ),
            Message::Prepare(real) => {
                Message::Prepare(self.forge(own, Prepare(empty(real.statement.0)))?)
            }
            Message::Commit(real) => {
                Message::Commit(self.forge(own, Commit(empty(real.statement.0)))?)
            }
            _ => return None,
        })
    }
}
