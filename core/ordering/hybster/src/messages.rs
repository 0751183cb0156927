//! What a pillar says to the same pillar of another replica.

use serde::{Deserialize, Serialize};
use troika_wire::bundle::{Batch, Bundle};
use troika_wire::ordering::Checkpoint;
pub use troika_wire::ordering::Proposal;
use troika_wire::{Digest, NodeId, OrderNumber, ReplicaContext, Tag, View};

use crate::view_change::{Part, ViewProof, ViewStart};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Prepare(Prepare, Batch),
    Commit(Proposal, Endorsement),
    Decision(Decision),
    CheckpointVote(Checkpoint, Endorsement),
    CheckpointProof(CheckpointProof),
    /// A bundle that a follower has not seen ordered.
    Forward(Bundle),
    Suspicions(Vec<Suspicion>),
    Part(Box<Part>),
    NewViewAck(ViewStart, Endorsement),
    ViewProof(ViewProof),
    /// The heartbeat. Two equal ones in a row ask for whatever the sender lacks.
    Progress(Progress),
    /// Asks at once, because a later vote has shown that a PREPARE is missing.
    Gap(Progress),
    FetchPayloads(Vec<(OrderNumber, Digest)>),
    Payload(Batch),
}

/// A proposal with the independent certificate of its view's leader, which is also its vote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepare {
    pub proposal: Proposal,
    pub tag: Tag,
}

/// One replica's certificate on a statement that the context gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorsement {
    pub node: NodeId,
    pub tag: Tag,
}

/// The commit certificate: a PREPARE and f COMMITs. It can be executed in any view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub prepare: Prepare,
    pub commits: Vec<Endorsement>,
    pub batch: Batch,
}

/// A quorum's votes for a checkpoint. An epoch's base needs none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointProof {
    pub checkpoint: Checkpoint,
    pub votes: Vec<Endorsement>,
}

impl CheckpointProof {
    pub fn of_base(seat: &ReplicaContext) -> Self {
        Self { checkpoint: seat.members.base(), votes: Vec::new() }
    }

    pub fn order(&self) -> OrderNumber {
        self.checkpoint.order
    }
}

/// A replica wants to leave `view` and all before it. Unlike a VIEW-CHANGE it moves no counter,
/// so a replica that is alone in its doubt goes on voting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspicion {
    pub view: View,
    pub by: Endorsement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub view: View,
    pub established: bool,
    pub stable: OrderNumber,
    pub next_vote: OrderNumber,
    pub next_decision: OrderNumber,
}
