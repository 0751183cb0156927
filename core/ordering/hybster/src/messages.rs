//! Messages between pillars with the same index on different replicas.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::{Batch, Bundle};
use troika_wire::ordering::Checkpoint;
pub use troika_wire::ordering::Proposal;
use troika_wire::{Digest, NodeId, OrderNumber, ReplicaContext, Tag, View};

use crate::view_change::{ViewChangePart, ViewProof, ViewStart};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PillarMessage {
    Prepare(Prepare, Batch),
    Commit(Proposal, ReplicaTag),
    Decision(Decision),
    CheckpointVote(Checkpoint, ReplicaTag),
    CheckpointProof(CheckpointProof),
    /// A bundle that a follower has not seen ordered, sent to the leader.
    Forward(Bundle),
    Suspicions(Vec<Suspicion>),
    Part(Box<ViewChangePart>),
    NewViewAck(ViewStart, ReplicaTag),
    ViewProof(ViewProof),
    /// The heartbeat. Two equal heartbeats in a row request the messages that the sender is
    /// missing.
    Progress(PillarProgress),
    /// Requests missing messages immediately, because a later vote revealed a missing PREPARE.
    Gap(PillarProgress),
    FetchPayloads(Vec<(OrderNumber, Digest)>),
    Payload(Batch),
}

/// A proposal with the leader's independent counter certificate. It also counts as the leader's
/// vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepare {
    pub proposal: Proposal,
    pub tag: Tag,
}

/// One replica's TrInX certificate. The enclosing message determines the certified statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaTag {
    pub node: NodeId,
    pub tag: Tag,
}

/// The commit certificate: a PREPARE and f COMMITs. It can be executed in any view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub prepare: Prepare,
    pub commits: Vec<ReplicaTag>,
    pub batch: Batch,
}

/// A quorum's votes for a checkpoint. An epoch's base checkpoint needs no votes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointProof {
    pub checkpoint: Checkpoint,
    pub votes: Vec<ReplicaTag>,
}

impl CheckpointProof {
    pub fn for_epoch_base(context: &ReplicaContext) -> Self {
        Self { checkpoint: context.members.base(), votes: Vec::new() }
    }

    pub fn order(&self) -> OrderNumber {
        self.checkpoint.order
    }
}

/// A replica's request to leave `view` and all earlier views. Unlike a VIEW-CHANGE it advances no
/// counter, so a replica that alone suspects the leader keeps voting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicion {
    pub view: View,
    pub by: ReplicaTag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PillarProgress {
    pub view: View,
    pub established: bool,
    pub stable: OrderNumber,
    pub next_vote: OrderNumber,
    pub next_decision: OrderNumber,
}
