//! The statement that TrInX certifies for each kind of message.

use smallvec::smallvec;
use troika_wire::counters::{
    CounterStatement, CounterStep, CounterSteps, CounterValue, StatementKind,
};
use troika_wire::ordering::Checkpoint;
use troika_wire::{Digest, Epoch, View};

use crate::messages::Proposal;
use crate::view_change::{ViewCertificate, ViewChangeBody, ViewStart};

/// Votes and VIEW-CHANGEs share one counter, so a VIEW-CHANGE reveals its author's last vote.
pub const ORDER_COUNTER: u8 = 0;

pub fn position(epoch: Epoch, proposal: &Proposal) -> CounterValue {
    CounterValue { epoch, view: proposal.view, order: proposal.order }
}

pub fn view_start_counter(epoch: Epoch, view: View) -> CounterValue {
    CounterValue { epoch, view, order: 0 }
}

pub fn prepare(epoch: Epoch, proposal: &Proposal) -> CounterStatement {
    vote(StatementKind::Prepare, epoch, proposal)
}

pub fn commit(epoch: Epoch, proposal: &Proposal) -> CounterStatement {
    vote(StatementKind::Commit, epoch, proposal)
}

pub fn view_change(
    epoch: Epoch,
    body: &ViewChangeBody,
    previous: CounterValue,
) -> CounterStatement {
    let to = view_start_counter(epoch, body.view);
    CounterStatement {
        kind: StatementKind::ViewChange,
        steps: smallvec![CounterStep { counter: ORDER_COUNTER, from: Some(previous), to }],
        message: Digest::of("view-change", body),
    }
}

pub fn checkpoint(checkpoint: &Checkpoint) -> CounterStatement {
    trusted_mac(StatementKind::Checkpoint, Digest::of("checkpoint", checkpoint))
}

pub fn suspicion(view: View) -> CounterStatement {
    trusted_mac(StatementKind::Suspicion, Digest::of("suspicion", &view))
}

pub fn new_view(certificate: &ViewCertificate, prepares: usize) -> CounterStatement {
    trusted_mac(StatementKind::NewView, Digest::of("new-view", &(certificate, prepares)))
}

pub fn new_view_ack(start: &ViewStart) -> CounterStatement {
    trusted_mac(StatementKind::NewViewAck, Digest::of("new-view-ack", start))
}

fn vote(kind: StatementKind, epoch: Epoch, proposal: &Proposal) -> CounterStatement {
    let step = CounterStep { counter: ORDER_COUNTER, from: None, to: position(epoch, proposal) };
    CounterStatement { kind, steps: smallvec![step], message: proposal.batch }
}

fn trusted_mac(kind: StatementKind, message: Digest) -> CounterStatement {
    CounterStatement { kind, steps: CounterSteps::new(), message }
}
