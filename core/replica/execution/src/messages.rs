//! The inputs, outputs and peer messages of the execution stage.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{NodePath, State, StateChunk, StoreError};
use troika_wire::boundary::{
    AuthenticatorRequest, AuthenticatorResponse, FromReplica, RepliesQuery,
};
use troika_wire::bundle::Batch;
use troika_wire::epoch::{EpochStart, ForcedStart, Position, Signature};
use troika_wire::level::Level;
use troika_wire::log::{Append, CertifiedCheckpoint};
use troika_wire::ordering::{Checkpoint, FromOrdering, ToOrdering};
use troika_wire::stage::{Effects, Weigh};
use troika_wire::{Epoch, OrderNumber};

use crate::heartbeats::Heartbeat;

pub(crate) type Out = Effects<PeerMessage, Output>;

#[derive(Debug)]
pub enum Input {
    Ordering(Epoch, FromOrdering),
    Authenticator(AuthenticatorResponse),
    FindReplies(RepliesQuery),
    Signed(Box<EpochStart>, Signature),
    ForceStart(ForcedStart),
    /// The [`LogJob::Append`] in flight is on disk.
    Appended,
    /// The [`SaveJob`] in flight is on disk.
    Saved,
}

#[derive(Debug)]
pub enum Output {
    Ordering(ToOrdering),
    Authenticator(AuthenticatorRequest),
    Troxy(FromReplica),
    Log(LogJob),
    Save(SaveJob),
    /// This incarnation must end. The stage does nothing more.
    Restart(RestartReason),
}

/// A job that fails must end the incarnation, and is never tried again.
#[derive(Debug)]
pub enum LogJob {
    Append(Append),
    /// The records up to this position may be deleted.
    Trim(Position),
}

#[derive(Debug)]
pub struct SaveJob {
    pub state: State,
    /// The encoded certified checkpoint, which is saved with the state.
    pub label: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestartReason {
    #[error("this incarnation is not a member of the latest epoch")]
    Replaced,
    #[error("a majority of the nodes has restarted, so the cluster needs a cold start")]
    ColdStart,
    #[error("this replica's state differs from the quorum's")]
    Diverged,
    /// Restarting does not help.
    #[error(
        "the cluster runs at level {cluster}, and this release only up to {own}; upgrade this node"
    )]
    Outdated { cluster: Level, own: Level },
    #[error(transparent)]
    Store(StoreError),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    Heartbeat(Box<Heartbeat>),
    Fetch(Checkpoint, Vec<NodePath>),
    /// Empty if the sender does not have that state.
    Chunks(Checkpoint, Vec<(NodePath, StateChunk)>),
    /// In a cold start, requests the [`ProvenHistory`] after this position.
    FetchHistory(Position),
    History(Box<ProvenHistory>),
}

/// A certified checkpoint and later batches, each with its commit proof.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProvenHistory {
    pub certified: CertifiedCheckpoint,
    pub batches: Vec<(OrderNumber, Batch, Bytes)>,
}

impl Weigh for Input {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Ordering(_, FromOrdering::Committed(_, batch, _)) => batch.size_bytes(),
            _ => 0,
        }
    }
}
