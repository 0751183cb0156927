//! The statement that TrInX certifies for each kind of message.

use smallvec::smallvec;
use troika_wire::counters::{CounterValue, Kind, Statement, Step, Steps};
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, Epoch, View};

use crate::messages::Proposal;
use crate::view_change::{Testimony, ViewCertificate, ViewStart};

/// Votes and VIEW-CHANGEs share a counter. That is what ties the one to the other.
pub const ORDER_COUNTER: u8 = 0;

pub fn position(epoch: Epoch, proposal: &Proposal) -> CounterValue {
    CounterValue { epoch, view: proposal.view, order: proposal.order }
}

pub fn view_opening(epoch: Epoch, view: View) -> CounterValue {
    CounterValue { epoch, view, order: 0 }
}

pub fn prepare(epoch: Epoch, proposal: &Proposal) -> Statement {
    vote(Kind::Prepare, epoch, proposal)
}

pub fn commit(epoch: Epoch, proposal: &Proposal) -> Statement {
    vote(Kind::Commit, epoch, proposal)
}

pub fn view_change(epoch: Epoch, testimony: &Testimony, previous: CounterValue) -> Statement {
    let to = view_opening(epoch, testimony.view);
    Statement {
        kind: Kind::ViewChange,
        steps: smallvec![Step { counter: ORDER_COUNTER, from: Some(previous), to }],
        message: Digest::of("view-change", testimony),
    }
}

pub fn checkpoint(checkpoint: &Checkpoint) -> Statement {
    trusted_mac(Kind::Checkpoint, Digest::of("checkpoint", checkpoint))
}

pub fn suspicion(view: View) -> Statement {
    trusted_mac(Kind::Suspicion, Digest::of("suspicion", &view))
}

pub fn new_view(certificate: &ViewCertificate, prepares: usize) -> Statement {
    trusted_mac(Kind::NewView, Digest::of("new-view", &(certificate, prepares)))
}

pub fn new_view_ack(start: &ViewStart) -> Statement {
    trusted_mac(Kind::NewViewAck, Digest::of("new-view-ack", start))
}

fn vote(kind: Kind, epoch: Epoch, proposal: &Proposal) -> Statement {
    let step = Step { counter: ORDER_COUNTER, from: None, to: position(epoch, proposal) };
    Statement { kind, steps: smallvec![step], message: proposal.batch }
}

fn trusted_mac(kind: Kind, message: Digest) -> Statement {
    Statement { kind, steps: Steps::new(), message }
}
