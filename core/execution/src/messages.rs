//! What goes in and out of the execution stage.

use serde::{Deserialize, Serialize};
use troika_store::{Piece, Place};
use troika_wire::Order;
use troika_wire::boundary::{BundleVerdicts, CheckBundles, FromReplica, RepliesWanted};
use troika_wire::ordering::{FromOrdering, ToOrdering};
use troika_wire::stage::{Effects, Weigh};

pub(crate) type Out = Effects<TransferMessage, Output>;

#[derive(Debug)]
pub enum Input {
    Ordering(FromOrdering),
    Verdicts(BundleVerdicts),
    FindReplies(RepliesWanted),
}

#[derive(Debug)]
pub enum Output {
    Ordering(ToOrdering),
    Check(CheckBundles),
    Troxy(FromReplica),
}

/// State transfer. Each message names its checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TransferMessage {
    Fetch(Order, Vec<Place>),
    /// Empty if the sender does not have that checkpoint.
    Pieces(Order, Vec<(Place, Piece)>),
}

impl Weigh for Input {
    fn payload_bytes(&self) -> usize {
        match self {
            Self::Ordering(FromOrdering::Committed(_, batch)) => batch.size_bytes(),
            _ => 0,
        }
    }
}
