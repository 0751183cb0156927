//! Requests from a broker to its node's Preparation and Confirmation, which verify all of them.

use serde::{Deserialize, Serialize};
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::Checkpoint;
use troika_wire::stage::Weigh;
use troika_wire::{Epoch, View};

use crate::{
    Commit, Confirmation, Preparation, Prepare, Proposal, QuorumProof, Signed, ViewChange,
    ViewChangeSet,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CompartmentRequest {
    Preparation(ToPreparation),
    Confirmation(ToConfirmation),
}

impl CompartmentRequest {
    /// For a program that runs both compartments.
    pub fn dispatch(
        self,
        preparation: &mut Preparation,
        confirmation: &mut Confirmation,
    ) -> CompartmentResponse {
        match self {
            Self::Preparation(call) => preparation.handle(call),
            Self::Confirmation(call) => confirmation.handle(call),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToPreparation {
    EnterEpoch(Box<EpochCertificate>),
    /// Asks the leader to sign a proposal.
    Propose(Proposal),
    PrePrepare(Box<Signed<Prepare>>),
    /// Asks the new view's leader to sign the NEW-VIEW.
    CreateNewView(Box<ViewChangeSet>),
    EnterView(Box<Signed<ViewChangeSet>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToConfirmation {
    EnterEpoch(Box<EpochCertificate>),
    Commit(QuorumProof<Prepare>),
    Stabilize(QuorumProof<Checkpoint>),
    StartViewChange(View),
}

impl Weigh for ToPreparation {}

impl Weigh for ToConfirmation {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SignedVote {
    Prepare(Signed<Prepare>),
    Commit(Signed<Commit>),
    ViewChange(Signed<ViewChange>),
    NewView(Box<Signed<ViewChangeSet>>),
}

/// `None` if the request was rejected or needs no signature.
pub type CompartmentResponse = Option<(Epoch, SignedVote)>;
