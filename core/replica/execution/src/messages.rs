//! What goes in and out of the execution stage.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_store::{Piece, Place, State, StoreError};
use troika_wire::boundary::{
    AuthenticatorRequest, AuthenticatorResponse, FromReplica, RepliesWanted,
};
use troika_wire::bundle::Batch;
use troika_wire::epoch::{EpochStart, ForcedStart, Position, Signature};
use troika_wire::level::Level;
use troika_wire::log::{Append, CertifiedCheckpoint};
use troika_wire::ordering::{Checkpoint, FromOrdering, ToOrdering};
use troika_wire::stage::{Effects, Weigh};
use troika_wire::{Epoch, OrderNumber};

use crate::roll_call::Hello;

pub(crate) type Out = Effects<PeerMessage, Output>;

#[derive(Debug)]
pub enum Input {
    Ordering(Epoch, FromOrdering),
    Notary(AuthenticatorResponse),
    FindReplies(RepliesWanted),
    Signed(Box<EpochStart>, Signature),
    Waive(ForcedStart),
    /// The [`LogJob::Append`] under way is on disk.
    Appended,
    /// The [`Save`] under way is on disk.
    Saved,
}

#[derive(Debug)]
pub enum Output {
    Ordering(ToOrdering),
    Notary(AuthenticatorRequest),
    Troxy(FromReplica),
    Log(LogJob),
    Save(Save),
    /// This incarnation must end. The stage does nothing more.
    Restart(Restart),
}

/// A job that fails must end the incarnation, and is never tried again.
#[derive(Debug)]
pub enum LogJob {
    Append(Append),
    /// The records up to here may go.
    Trim(Position),
}

#[derive(Debug)]
pub struct Save {
    pub state: State,
    pub label: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Restart {
    #[error("a later epoch has no place for this incarnation")]
    Replaced,
    #[error("a majority of the nodes has restarted, so the cluster needs a cold start")]
    ColdStart,
    #[error("this replica's state differs from the quorum's")]
    Diverged,
    /// Starting again is of no use.
    #[error(
        "the cluster runs at level {cluster}, and this release only up to {own}; upgrade this node"
    )]
    Outdated { cluster: Level, own: Level },
    #[error(transparent)]
    Store(StoreError),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    Hello(Box<Hello>),
    Fetch(Checkpoint, Vec<Place>),
    /// Empty if the sender does not have that state.
    Pieces(Checkpoint, Vec<(Place, Piece)>),
    /// In a cold start: asks for a [`Lesson`] that goes beyond this position.
    Teach(Position),
    Lesson(Box<Lesson>),
}

/// A piece of history with its proofs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lesson {
    pub landmark: CertifiedCheckpoint,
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
