//! Observes the input of correct replicas' stages and passes it to the checkers.

use std::collections::{BTreeMap, BTreeSet};

use troika_broker::messages as broker;
use troika_execution as execution;
use troika_hybster::messages::PillarMessage;
use troika_troxy as troxy;
use troika_wire::boundary::FromReplica;
use troika_wire::bundle::TaggedHeader;
use troika_wire::epoch::{EpochStart, Position};
use troika_wire::ordering::{FromOrdering, LaneInput, ToOrdering};
use troika_wire::{Digest, Epoch, NodeId};

use crate::checkers::{Agreement, Violation};
use crate::node::{LocalMessage, NodeInput, Packet};

#[derive(Default)]
pub struct Observer {
    agreement: Agreement,
    pub epochs: BTreeMap<Epoch, EpochStart>,
    pub state_transfers: u64,
    pub views: u64,
    pub fast_reads: usize,
}

/// What has been observed of one incarnation.
#[derive(Default)]
pub struct IncarnationStats {
    pub requests: usize,
    pub admin_commands: usize,
    /// The bundles that were submitted to the node and not yet executed there.
    pub pending_bundles: BTreeSet<TaggedHeader>,
    last_receipt: Option<u64>,
    epoch: Epoch,
}

impl Observer {
    pub fn observe(
        &mut self,
        node: NodeId,
        seen: &mut IncarnationStats,
        node_input: &NodeInput,
    ) -> Result<(), Violation> {
        let mut agree = |what, epoch, order, digest| {
            self.agreement.observe(what, Position { epoch, order }, node, digest)
        };
        match node_input {
            NodeInput::Local(LocalMessage::Executor(execution::Input::Ordering(
                epoch,
                message,
            ))) => match message {
                FromOrdering::Committed(order, batch, _) => {
                    agree("batch", *epoch, *order, batch.digest())?
                }
                FromOrdering::Stable(stable, _) => {
                    agree("state", *epoch, stable.order, stable.state)?
                }
            },
            NodeInput::Local(LocalMessage::Troxy(troxy::Input::Replica(message))) => {
                match message {
                    FromReplica::Executed { receipt, .. } => {
                        agree("receipt", receipt.epoch, receipt.order, receipt.digest())?;
                        let earlier = seen.last_receipt.replace(receipt.order);
                        self.state_transfers +=
                            u64::from(earlier.is_some_and(|last| receipt.order > last + 1));
                    }
                    FromReplica::Status(status) => self.views = self.views.max(status.view),
                    _ => {}
                }
            }
            NodeInput::Local(LocalMessage::Lane(_, LaneInput::Node(message))) => match message {
                ToOrdering::Submit(bundle) => _ = seen.pending_bundles.insert(*bundle.tagged()),
                ToOrdering::Executed { bundles, .. } => {
                    bundles.iter().for_each(|tagged| _ = seen.pending_bundles.remove(tagged))
                }
                ToOrdering::TransferLeadership(..) => {}
                ToOrdering::Checkpoint(own) => agree("state", seen.epoch, own.order, own.state)?,
                ToOrdering::Enter(certificate) => {
                    seen.epoch = certificate.epoch();
                    agree("start", seen.epoch, 0, Digest::of("start", &certificate.start))?;
                    self.epochs.insert(seen.epoch, certificate.start.clone());
                }
            },
            NodeInput::Packet(
                _,
                Packet::Lane(.., PillarMessage::Forward(bundle))
                | Packet::Broker(_, broker::BrokerMessage::Forward(bundle)),
            ) => _ = seen.pending_bundles.insert(*bundle.tagged()),
            _ => {}
        }
        Ok(())
    }
}
