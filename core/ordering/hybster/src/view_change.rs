//! The messages of a view change, and what follows from them.
//!
//! VIEW-CHANGE, its certificate and NEW-VIEW are split by pillar. Each type here is one pillar's
//! part, and a message counts only once the parts of all pillars agree on their [`Heading`]s.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::bundle::Batch;
use troika_wire::counters::CounterValue;
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, NodeId, OrderNumber, ReplicaContext, Tag, View};

use crate::messages::{CheckpointProof, Endorsement, Prepare, Proposal};
use crate::roles::Roles;

/// What a NEW-VIEW-ACK says: a valid NEW-VIEW for `view` starts from the checkpoint at `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewStart {
    pub view: View,
    pub base: OrderNumber,
}

/// A quorum's NEW-VIEW-ACKs: the proof that a view was established.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewProof {
    pub start: ViewStart,
    pub acks: Vec<Endorsement>,
}

impl ViewProof {
    /// Nobody checked what the leader certified at or below the base, so that is not covered.
    pub fn covers(&self, proposal: &Proposal) -> bool {
        proposal.view == self.start.view && proposal.order > self.start.base
    }
}

/// What a replica reports on leaving for `view`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    pub author: NodeId,
    pub view: View,
    pub checkpoint: CheckpointProof,
    /// For each order number, the latest PREPARE that it voted for or learned. Ascending.
    pub prepares: Vec<Prepare>,
    /// Covers every PREPARE of a view after the first.
    pub proofs: Vec<ViewProof>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewChange {
    pub testimony: Testimony,
    /// Where the author's counter stood, which shows its last vote.
    pub previous: CounterValue,
    pub tag: Tag,
}

/// A quorum's VIEW-CHANGEs for one view. It holds every proposal that an earlier view committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewCertificate {
    pub view: View,
    pub view_changes: Vec<ViewChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewView {
    pub certificate: ViewCertificate,
    pub prepares: Vec<Prepare>,
    /// The leader's trusted MAC, so that nobody else can pass off a second NEW-VIEW as its.
    pub tag: Tag,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    ViewChange(ViewChange),
    Certificate(ViewCertificate),
    NewView(NewView),
}

/// What all parts of one VIEW-CHANGE have in common.
pub type Heading = (NodeId, View, Checkpoint);

impl ViewChange {
    pub fn heading(&self) -> Heading {
        let Testimony { author, view, checkpoint, .. } = &self.testimony;
        (*author, *view, checkpoint.checkpoint)
    }
}

impl ViewCertificate {
    pub fn headings(&self) -> Vec<Heading> {
        self.view_changes.iter().map(ViewChange::heading).collect()
    }

    /// The highest checkpoint in it.
    pub fn base(&self) -> CheckpointProof {
        let checkpoints = self.view_changes.iter().map(|one| &one.testimony.checkpoint);
        checkpoints.max_by_key(|proof| proof.order()).cloned().unwrap_or_default()
    }

    /// For each order number above the base, the PREPARE of the highest view, with its proof.
    pub fn survivors(&self) -> BTreeMap<OrderNumber, (&Prepare, Option<&ViewProof>)> {
        let base = self.base().order();
        let mut survivors = BTreeMap::<OrderNumber, (&Prepare, Option<&ViewProof>)>::new();
        for ViewChange { testimony, .. } in &self.view_changes {
            for prepare in testimony.prepares.iter().filter(|one| one.proposal.order > base) {
                let Proposal { view, order, .. } = prepare.proposal;
                if survivors.get(&order).is_none_or(|(best, _)| best.proposal.view < view) {
                    let proof = testimony.proofs.iter().find(|one| one.covers(&prepare.proposal));
                    survivors.insert(order, (prepare, proof));
                }
            }
        }
        survivors
    }

    /// The last order number that this part says anything about.
    pub fn top(&self) -> OrderNumber {
        self.survivors().last_key_value().map_or(self.base().order(), |(order, _)| *order)
    }

    /// What the new leader must propose in `pillar` up to `top`: survivors, and empty batches in
    /// the gaps.
    pub fn proposals(&self, seat: &ReplicaContext, pillar: u8, top: OrderNumber) -> Vec<Proposal> {
        let survivors = self.survivors();
        let empty = Batch::empty().digest();
        let orders = seat.orders_after(pillar, self.base().order());
        orders
            .take_while(|order| *order <= top)
            .map(|order| {
                let batch = survivors.get(&order).map_or(empty, |(best, _)| best.proposal.batch);
                Proposal { view: self.view, order, batch }
            })
            .collect()
    }
}

impl Part {
    /// Parts of one kind from one sender replace each other.
    pub fn kind(&self) -> u8 {
        match self {
            Self::ViewChange(_) => 0,
            Self::Certificate(_) => 1,
            Self::NewView(_) => 2,
        }
    }

    pub fn headings(&self) -> Vec<Heading> {
        match self {
            Self::ViewChange(view_change) => vec![view_change.heading()],
            Self::Certificate(certificate) | Self::NewView(NewView { certificate, .. }) => {
                certificate.headings()
            }
        }
    }

    /// The batches that a replica must hold before this part counts.
    pub fn payloads(&self) -> Vec<(OrderNumber, Digest)> {
        let name = |prepare: &Prepare| (prepare.proposal.order, prepare.proposal.batch);
        match self {
            Self::ViewChange(one) => one.testimony.prepares.iter().map(name).collect(),
            Self::Certificate(certificate) | Self::NewView(NewView { certificate, .. }) => {
                certificate.survivors().into_values().map(|(prepare, _)| name(prepare)).collect()
            }
        }
    }
}
