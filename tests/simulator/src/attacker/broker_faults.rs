//! How compromised brokers tamper with the messages that correct brokers would send.

use rand::RngExt;
use troika_broker::messages::BrokerMessage;
use troika_splitbft::{
    Commit, CompartmentRequest, Prepare, Proposal, Signable, Signed, ToConfirmation, ViewChange,
    ViewChangeSet,
};
use troika_wire::NodeId;
use troika_wire::bundle::Batch;
use troika_wire::keyring::VoterRole;
use troika_wire::ordering::{FromOrdering, LaneInput, ToOrdering};

use super::Attacker;
use crate::Rng;
use crate::byzantine::flip_bit;
use crate::compartments::SplitBftCompartments;
use crate::node::{LocalMessage, NodeEffects, NodeInput, Packet};

/// Each number is a probability. The default is correct behavior.
#[derive(Clone, Copy, Debug, Default)]
pub struct BrokerFaults {
    pub withhold: f64,
    pub flip_bit: f64,
    /// Uses stolen keys to send odd-numbered nodes an empty batch, and to omit all commits from a
    /// VIEW-CHANGE.
    pub lie: f64,
    /// Compartments never receive stable checkpoints, so they still accept batches below them.
    pub withholds_checkpoints: bool,
}

impl BrokerFaults {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let mut sometimes =
            |rate: f64| if rng.random_bool(0.5) { rng.random_range(0.0..rate) } else { 0.0 };
        Self {
            withhold: sometimes(0.5),
            flip_bit: sometimes(0.2),
            lie: sometimes(2.0).min(1.0),
            ..Self::default()
        }
    }
}

impl Attacker {
    pub(crate) fn intercept(&mut self, own: &SplitBftCompartments, node_input: &mut NodeInput) {
        let captured = self.captured.entry(own.signers[0].epoch()).or_default();
        match node_input {
            NodeInput::Local(LocalMessage::Compartments(calls)) => {
                calls.iter().for_each(|call| captured.add_call(call));
                let is_checkpoint = |call: &CompartmentRequest| {
                    matches!(call, CompartmentRequest::Confirmation(ToConfirmation::Stabilize(_)))
                };
                calls.retain(|call| {
                    !(self.broker_faults.withholds_checkpoints && is_checkpoint(call))
                });
            }
            NodeInput::Local(LocalMessage::Lane(
                _,
                LaneInput::Node(ToOrdering::Submit(bundle)),
            )) => captured.bundles.push(bundle.clone()),
            _ => {}
        }
    }

    pub(crate) fn tamper(
        &self,
        own: &SplitBftCompartments,
        effects: &mut NodeEffects,
        rng: &mut Rng,
    ) {
        if self.broker_faults.withholds_checkpoints {
            effects.outputs.retain(|output| {
                !matches!(output, LocalMessage::Gate(_, FromOrdering::Stable(..)))
            });
        }
        for (recipient, packet) in std::mem::take(&mut effects.sends) {
            let Packet::Broker(epoch, message) = &packet else {
                effects.sends.push((recipient, packet));
                continue;
            };
            for to in own.signers[0].context().others().filter(|to| recipient.includes(*to)) {
                let lie =
                    rng.random_bool(self.broker_faults.lie).then(|| self.lie(own, to, message));
                let sent = lie.flatten().map_or(packet.clone(), |lie| Packet::Broker(*epoch, lie));
                let corrupted =
                    rng.random_bool(self.broker_faults.flip_bit).then(|| flip_bit(&sent, rng));
                if !rng.random_bool(self.broker_faults.withhold) {
                    effects.send(to, corrupted.flatten().unwrap_or(sent));
                }
            }
        }
    }

    pub(super) fn forge<T: Signable>(
        &self,
        own: &SplitBftCompartments,
        statement: T,
    ) -> Option<Signed<T>> {
        let voter = &own.signers[T::SIGNER as usize];
        self.has_key(voter.context().me, T::SIGNER).then(|| voter.sign(statement))?
    }

    fn has_key(&self, node: NodeId, role: VoterRole) -> bool {
        self.stolen_keys.contains(&(node, role))
    }

    fn lie(
        &self,
        own: &SplitBftCompartments,
        to: NodeId,
        truth: &BrokerMessage,
    ) -> Option<BrokerMessage> {
        let empty = |real: Proposal| Proposal { batch: Batch::empty().digest(), ..real };
        Some(match truth {
            BrokerMessage::ViewChange(real) => {
                let (view, checkpoint) = (real.view, real.checkpoint_order());
                let empty_view_change =
                    self.forge(own, ViewChange { view, checkpoint, committed: Vec::new() })?;
                let (view_changes, checkpoint) = (vec![empty_view_change], real.checkpoint.clone());
                BrokerMessage::ViewChange(Box::new(ViewChangeSet {
                    view,
                    view_changes,
                    checkpoint,
                    prepared: Vec::new(),
                }))
            }
            _ if to.0.is_multiple_of(2) => return None,
            BrokerMessage::PrePrepare(real, _) => BrokerMessage::PrePrepare(
                self.forge(own, Prepare(empty(real.statement.0)))?,
                Batch::empty(),
            ),
            BrokerMessage::Prepare(real) => {
                BrokerMessage::Prepare(self.forge(own, Prepare(empty(real.statement.0)))?)
            }
            BrokerMessage::Commit(real) => {
                BrokerMessage::Commit(self.forge(own, Commit(empty(real.statement.0)))?)
            }
            _ => return None,
        })
    }
}
