//! The inputs, outputs and peer messages of the execution stage.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{BlockId, Snapshot, Store, StoreError};
use troika_wire::boundary::{
    AuthenticatorRequest, AuthenticatorResponse, FromReplica, RepliesQuery,
};
use troika_wire::bundle::Batch;
use troika_wire::epoch::{EpochStart, ForcedStart, Position, Signature};
use troika_wire::level::Level;
use troika_wire::log::{Append, CertifiedCheckpoint};
use troika_wire::ordering::{Checkpoint, FromOrdering, ToOrdering};
use troika_wire::stage::{Effects, Weigh};
use troika_wire::{Digest, Epoch, OrderNumber};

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
    /// The [`SaveJob::Checkpoint`] in flight is on disk.
    Saved,
    /// The [`SaveJob::Blocks`] in flight is done.
    BlocksWritten,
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

pub enum SaveJob {
    /// Frees the memory of new blocks.
    Blocks(Store),
    Checkpoint {
        state: Snapshot,
        /// The encoded certified checkpoint, which is saved with the state.
        label: Bytes,
        /// How much of the saved state to check afterwards.
        scrub_bytes: u64,
    },
}

impl SaveJob {
    pub fn store(&self) -> &Store {
        match self {
            Self::Blocks(store) => store,
            Self::Checkpoint { state, .. } => state.store(),
        }
    }

    /// Returns the input that reports the job as done.
    pub fn run(&self) -> Result<Input, StoreError> {
        match self {
            Self::Blocks(store) => store.free_unwritten().map(|()| Input::BlocksWritten),
            Self::Checkpoint { state, label, scrub_bytes } => {
                state.store().save(state, label.clone())?;
                state.store().scrub(*scrub_bytes).map(|()| Input::Saved)
            }
        }
    }
}

impl std::fmt::Debug for SaveJob {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("SaveJob")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestartReason {
    #[error("this incarnation is not a member of the latest epoch")]
    Replaced,
    #[error("a majority of the nodes has restarted, so the cluster needs a cold start")]
    ColdStart,
    #[error("this replica's state differs from the quorum's")]
    Diverged,
    #[error("the data of the earlier release has been converted")]
    Converted,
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
    Fetch(Fetch),
    /// The number of a fetch, and those of its blocks that the sender has.
    Blocks(u64, Vec<(BlockId, Bytes)>),
    /// In a cold start, requests the [`ProvenHistory`] after this position.
    FetchHistory(Position),
    History(Box<ProvenHistory>),
    Upgrade(UpgradeMessage),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub number: u64,
    pub checkpoint: Checkpoint,
    pub blocks: Vec<BlockId>,
}

/// Between nodes that convert the data of release 0.1.0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UpgradeMessage {
    AskSaved,
    /// The checkpoint that the sender has in format 1.
    Saved(Option<Box<CertifiedCheckpoint>>),
    FetchRows(Vec<Digest>),
    Rows(Vec<Bytes>),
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
