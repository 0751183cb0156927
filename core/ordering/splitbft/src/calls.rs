//! What a broker asks of its node's Preparation and Confirmation. Neither believes any of it.

use serde::{Deserialize, Serialize};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Weigh;
use troika_wire::{Epoch, View};

use crate::{Commit, Dossier, Prepare, Proposal, Proven, Signed, ViewChange};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    Preparation(ToPreparation),
    Confirmation(ToConfirmation),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToPreparation {
    EnterEpoch(Box<EpochCertificate>),
    /// As the leader.
    Propose(Proposal),
    Second(Box<Signed<Prepare>>),
    /// As that view's leader.
    OpenView(Box<Dossier>),
    EnterView(Box<Signed<Dossier>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToConfirmation {
    EnterEpoch(Box<EpochCertificate>),
    Commit(Proven<Prepare>),
    Stabilize(Proven<Checkpoint>),
    LeaveFor(View),
}

impl Weigh for ToPreparation {}

impl Weigh for ToConfirmation {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Vote {
    Prepare(Signed<Prepare>),
    Commit(Signed<Commit>),
    ViewChange(Signed<ViewChange>),
    NewView(Box<Signed<Dossier>>),
}

/// Nothing if the call is refused, or asks for no signature.
pub type Answer = Option<(Epoch, Vote)>;
