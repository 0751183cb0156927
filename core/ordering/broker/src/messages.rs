//! Messages between brokers.

use serde::{Deserialize, Serialize};
use troika_splitbft::{Commit, Prepare, QuorumProof, Signed, ViewChangeSet};
use troika_wire::bundle::{Batch, Bundle};
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, OrderNumber, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BrokerMessage {
    PrePrepare(Signed<Prepare>, Batch),
    Prepare(Signed<Prepare>),
    Commit(Signed<Commit>),
    Decision(QuorumProof<Commit>, Batch),
    CheckpointVote(Signed<Checkpoint>),
    Stable(QuorumProof<Checkpoint>),
    /// A bundle that a follower has not seen ordered, sent to the leader.
    Forward(Bundle),
    /// The sender's own VIEW-CHANGE, sent to the leader of the new view.
    ViewChange(Box<ViewChangeSet>),
    NewView(Box<Signed<ViewChangeSet>>),
    /// The heartbeat. Peers answer with missing messages if the sender has stalled or fallen
    /// behind.
    Progress(BrokerProgress),
    /// Requests missing messages immediately, because a later PRE-PREPARE revealed a gap.
    Gap(BrokerProgress),
    FetchBatches(Vec<(OrderNumber, Digest)>),
    Batch(Batch),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerProgress {
    pub view: View,
    pub established: bool,
    /// The view that the sender wants to move to. This is not binding, so a node that alone
    /// suspects the leader keeps voting.
    pub requested_view: View,
    pub stable: OrderNumber,
    pub next_decision: OrderNumber,
}
