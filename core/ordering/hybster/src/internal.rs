//! Messages between the coordinator and the pillars of one replica.

use std::collections::BTreeMap;

use troika_wire::bundle::{Batch, Bundle};
use troika_wire::counters::CounterRequest;
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Checkpoint, LaneOutput};
use troika_wire::stage::Effects;
use troika_wire::{Digest, Epoch, NodeId, OrderNumber, View};

use crate::messages::{CheckpointProof, PillarMessage, ReplicaTag, Suspicion};
use crate::view_change::{NewView, ViewCertificate, ViewChangePart, ViewProof, ViewStart};

pub(crate) type Out = Effects<PillarMessage, LaneOutput<LaneMessage, CounterRequest>>;

pub(crate) type Payloads = BTreeMap<Digest, Batch>;

/// A message between two lanes of one replica.
#[derive(Debug)]
pub struct LaneMessage(pub(crate) Epoch, pub(crate) LaneMessageBody);

#[derive(Debug)]
pub(crate) enum LaneMessageBody {
    /// Sent by the first lane, so that it arrives before the new epoch's commands.
    Enter(Box<EpochCertificate>),
    Command(PillarCommand),
    Report(PillarReport),
}

/// A verified part, with every batch above the stable checkpoint that it refers to.
#[derive(Clone, Debug)]
pub(crate) struct WithPayloads<T> {
    pub part: T,
    pub payloads: Payloads,
}

pub(crate) type HeldCertificate = WithPayloads<ViewCertificate>;

/// A command from the coordinator. A pillar runs its commands in order.
#[derive(Debug)]
pub(crate) enum PillarCommand {
    Propose(OrderNumber, Vec<Bundle>),
    VoteForCheckpoint(Checkpoint),
    Stabilize(CheckpointProof),
    Suspect(View),
    Acknowledge(ViewStart),
    /// Stop voting, learn the certificate's PREPAREs, and send a VIEW-CHANGE.
    LeaveView {
        to: View,
        certificate: Option<Box<HeldCertificate>>,
    },
    /// Send a NEW-VIEW with proposals up to `last_order`.
    CreateNewView {
        certificate: Box<HeldCertificate>,
        last_order: OrderNumber,
    },
    Enter(Box<WithPayloads<NewView>>, ViewProof),
}

/// A report from a pillar to the coordinator. Its contents are already verified.
#[derive(Debug)]
pub(crate) enum PillarReport {
    Forwarded(NodeId, Bundle),
    /// All of this pillar's batches with an order number under `below` have gone to execution.
    Decided {
        pillar: u8,
        below: OrderNumber,
    },
    Checkpoint(CheckpointProof),
    Suspicions(Vec<Suspicion>),
    /// One pillar's share of a view change message. `held` has it with its batches.
    Part {
        from: NodeId,
        pillar: u8,
        held: Box<WithPayloads<ViewChangePart>>,
    },
    Ack(ViewStart, ReplicaTag),
    Established(ViewProof),
}
