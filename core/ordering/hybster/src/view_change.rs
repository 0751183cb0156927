//! The view-change messages, and the proposals that they require of the new leader.
//!
//! VIEW-CHANGE, its certificate and NEW-VIEW are split by pillar. Each type here is one pillar's
//! part, and a message counts only once the parts of all pillars agree on their [`PartHeader`]s.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::bundle::Batch;
use troika_wire::counters::CounterValue;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, NodeId, OrderNumber, ReplicaContext, Tag, View};

use crate::messages::{CheckpointProof, Prepare, Proposal, ReplicaTag};

/// The content of a NEW-VIEW-ACK: a valid NEW-VIEW for `view` starts from the checkpoint at `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewStart {
    pub view: View,
    pub base: OrderNumber,
}

/// A quorum's NEW-VIEW-ACKs: the proof that a view was established.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewProof {
    pub start: ViewStart,
    pub acks: Vec<ReplicaTag>,
}

impl ViewProof {
    /// PREPAREs at or below the base are not covered, because no replica validated them.
    pub fn covers(&self, proposal: &Proposal) -> bool {
        proposal.view == self.start.view && proposal.order > self.start.base
    }
}

/// The content of a replica's VIEW-CHANGE for `view`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewChangeBody {
    pub author: NodeId,
    pub view: View,
    pub checkpoint: CheckpointProof,
    /// The latest PREPARE that the author voted for or learned, for each order number, ascending.
    pub prepares: Vec<Prepare>,
    /// View proofs that cover every PREPARE of a view above 0.
    pub proofs: Vec<ViewProof>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewChange {
    pub body: ViewChangeBody,
    /// The author's counter value before this message, which reveals its last vote.
    pub previous: CounterValue,
    pub tag: Tag,
}

/// A quorum's VIEW-CHANGEs for one view. It contains every proposal that an earlier view committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewCertificate {
    pub view: View,
    pub view_changes: Vec<ViewChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewView {
    pub certificate: ViewCertificate,
    pub prepares: Vec<Prepare>,
    /// The leader's trusted MAC, so that no other replica can forge a second NEW-VIEW.
    pub tag: Tag,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ViewChangePart {
    ViewChange(ViewChange),
    Certificate(ViewCertificate),
    NewView(NewView),
}

/// What all parts of one VIEW-CHANGE have in common.
pub type PartHeader = (NodeId, View, Checkpoint);

impl ViewChange {
    pub fn header(&self) -> PartHeader {
        let ViewChangeBody { author, view, checkpoint, .. } = &self.body;
        (*author, *view, checkpoint.checkpoint)
    }
}

impl ViewCertificate {
    pub fn headers(&self) -> Vec<PartHeader> {
        self.view_changes.iter().map(ViewChange::header).collect()
    }

    /// The highest checkpoint among the VIEW-CHANGEs.
    pub fn base(&self) -> CheckpointProof {
        let checkpoints = self.view_changes.iter().map(|one| &one.body.checkpoint);
        checkpoints.max_by_key(|proof| proof.order()).cloned().unwrap_or_default()
    }

    /// For each order number above the base, the PREPARE of the highest view, with its proof.
    pub fn latest_prepares(&self) -> BTreeMap<OrderNumber, (&Prepare, Option<&ViewProof>)> {
        let base = self.base().order();
        let mut latest_prepares = BTreeMap::<OrderNumber, (&Prepare, Option<&ViewProof>)>::new();
        for ViewChange { body, .. } in &self.view_changes {
            for prepare in body.prepares.iter().filter(|one| one.proposal.order > base) {
                let Proposal { view, order, .. } = prepare.proposal;
                if latest_prepares.get(&order).is_none_or(|(best, _)| best.proposal.view < view) {
                    let proof = body.proofs.iter().find(|one| one.covers(&prepare.proposal));
                    latest_prepares.insert(order, (prepare, proof));
                }
            }
        }
        latest_prepares
    }

    /// The highest order number that this part covers.
    pub fn last_order(&self) -> OrderNumber {
        self.latest_prepares().last_key_value().map_or(self.base().order(), |(order, _)| *order)
    }

    /// What the new leader must propose in `pillar` up to `last_order`: the latest PREPAREs'
    /// batches, with empty batches in the gaps.
    pub fn proposals(
        &self,
        context: &ReplicaContext,
        pillar: u8,
        last_order: OrderNumber,
    ) -> Vec<Proposal> {
        let latest = self.latest_prepares();
        let empty = Batch::empty().digest();
        let propose = |order| {
            let batch = latest.get(&order).map_or(empty, |(best, _)| best.proposal.batch);
            Proposal { view: self.view, order, batch }
        };
        let orders = context.orders_after(pillar, self.base().order());
        orders.take_while(|order| *order <= last_order).map(propose).collect()
    }
}

impl ViewChangePart {
    /// A part replaces the sender's earlier part of the same kind.
    pub fn kind(&self) -> u8 {
        match self {
            Self::ViewChange(_) => 0,
            Self::Certificate(_) => 1,
            Self::NewView(_) => 2,
        }
    }

    pub fn headers(&self) -> Vec<PartHeader> {
        match self {
            Self::ViewChange(view_change) => vec![view_change.header()],
            Self::Certificate(certificate) | Self::NewView(NewView { certificate, .. }) => {
                certificate.headers()
            }
        }
    }

    /// The batches that a replica must hold before this part counts.
    pub fn payloads(&self) -> Vec<(OrderNumber, Digest)> {
        let name = |prepare: &Prepare| (prepare.proposal.order, prepare.proposal.batch);
        match self {
            Self::ViewChange(one) => one.body.prepares.iter().map(name).collect(),
            Self::Certificate(certificate) | Self::NewView(NewView { certificate, .. }) => {
                certificate.latest_prepares().into_values().map(|(one, _)| name(one)).collect()
            }
        }
    }
}
