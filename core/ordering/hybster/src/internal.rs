//! What the coordinator and the pillars of one replica tell each other.

use std::collections::BTreeMap;

use troika_wire::bundle::{Batch, Bundle};
use troika_wire::counters::Call;
use troika_wire::epoch::EpochCertificate;
use troika_wire::ordering::{Checkpoint, LaneOutput};
use troika_wire::stage::Effects;
use troika_wire::{Digest, Epoch, NodeId, OrderNumber, View};

use crate::messages::{CheckpointProof, Endorsement, Message, Suspicion};
use crate::view_change::{NewView, Part, ViewCertificate, ViewProof, ViewStart};

pub(crate) type Out = Effects<Message, LaneOutput<Sibling, Call>>;

pub(crate) type Payloads = BTreeMap<Digest, Batch>;

/// A message between two lanes of one replica.
#[derive(Debug)]
pub struct Sibling(pub(crate) Epoch, pub(crate) Internal);

#[derive(Debug)]
pub(crate) enum Internal {
    /// From the first lane, so that it arrives before that epoch's commands.
    Enter(Box<EpochCertificate>),
    Command(Command),
    Report(Report),
}

/// A verified part, with every batch that it names above the stable checkpoint.
#[derive(Clone, Debug)]
pub(crate) struct Held<T> {
    pub part: T,
    pub payloads: Payloads,
}

/// From the coordinator to a pillar, which obeys them in order.
#[derive(Debug)]
pub(crate) enum Command {
    Propose(OrderNumber, Vec<Bundle>),
    VoteForCheckpoint(Checkpoint),
    Stabilize(CheckpointProof),
    Suspect(View),
    Acknowledge(ViewStart),
    /// Stop voting, learn from the certificate, and send a VIEW-CHANGE.
    Leave {
        to: View,
        certificate: Option<Box<Held<ViewCertificate>>>,
    },
    /// Send a NEW-VIEW that proposes up to `top`.
    Announce {
        certificate: Box<Held<ViewCertificate>>,
        top: OrderNumber,
    },
    Enter(Box<Held<NewView>>, ViewProof),
}

/// From a pillar to the coordinator. Everything in one is verified.
#[derive(Debug)]
pub(crate) enum Report {
    Forwarded(NodeId, Bundle),
    /// Execution has been given all of this pillar's batches below an order number.
    Decided {
        pillar: u8,
        below: OrderNumber,
    },
    Checkpoint(CheckpointProof),
    Suspicions(Vec<Suspicion>),
    Part {
        from: NodeId,
        pillar: u8,
        held: Box<Held<Part>>,
    },
    Ack(ViewStart, Endorsement),
    Established(ViewProof),
}
