//! What a broker says to another.

use serde::{Deserialize, Serialize};
use troika_splitbft::{Commit, Dossier, Prepare, Proven, Signed};
use troika_wire::bundle::{Batch, Bundle};
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, OrderNumber, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    PrePrepare(Signed<Prepare>, Batch),
    Prepare(Signed<Prepare>),
    Commit(Signed<Commit>),
    Decision(Proven<Commit>, Batch),
    CheckpointVote(Signed<Checkpoint>),
    Stable(Proven<Checkpoint>),
    /// A bundle that a follower has not seen ordered.
    Forward(Bundle),
    /// The sender's alone, to that view's leader.
    ViewChange(Box<Dossier>),
    NewView(Box<Signed<Dossier>>),
    /// The heartbeat. It asks for what the sender lacks, if that has stalled or fallen behind.
    Progress(Progress),
    /// Asks at once, because a later PRE-PREPARE has shown that one is missing.
    Gap(Progress),
    FetchBatches(Vec<(OrderNumber, Digest)>),
    Batch(Batch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub view: View,
    pub established: bool,
    /// The view that it would go to. A wish binds nobody, so a lone doubter goes on voting.
    pub wish: View,
    pub stable: OrderNumber,
    pub next_decision: OrderNumber,
}
