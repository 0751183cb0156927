//! Fetches the batches that view-change parts refer to. A part counts only once they have arrived.
//! Otherwise a faulty replica could get a digest proposed for which nobody has the batch.

use std::collections::BTreeMap;

use troika_wire::bundle::Batch;
use troika_wire::{Digest, NodeId, OrderNumber};

use super::Pillar;
use super::repair::REPAIR_BYTES_MAX;
use crate::internal::{Out, Payloads, PillarReport, WithPayloads};
use crate::messages::PillarMessage;
use crate::view_change::ViewChangePart;

/// Parts with missing batches: the latest of each kind from each sender.
#[derive(Default)]
pub struct IncompleteParts(BTreeMap<(NodeId, u8), IncompletePart>);

struct IncompletePart {
    held: WithPayloads<ViewChangePart>,
    missing: Vec<(OrderNumber, Digest)>,
    /// Bytes received since the last fetch. After a full-size response the rest is requested.
    fetched_bytes: usize,
}

impl IncompleteParts {
    pub fn retained(&self) -> usize {
        self.0.values().map(|pending| 1 + pending.held.payloads.len()).sum()
    }
}

impl Pillar {
    pub(super) fn accept_part(&mut self, from: NodeId, part: ViewChangePart, out: &mut Out) {
        let key = (from, part.kind());
        let earlier = self.incomplete.0.remove(&key);
        let is_repeat = earlier.as_ref().is_some_and(|pending| pending.held.part == part);
        let fetched = earlier.map(|pending| pending.held.payloads).unwrap_or_default();

        let (mut payloads, mut missing) = (Payloads::new(), Vec::new());
        let empty = Batch::empty();
        for (order, digest) in part.payloads() {
            let filler = (digest == empty.digest()).then_some(&empty);
            match self.payload(order, digest).or(fetched.get(&digest)).or(filler) {
                Some(batch) => drop(payloads.insert(digest, batch.clone())),
                None if order > self.stable.order() => missing.push((order, digest)),
                None => {}
            }
        }
        if !missing.is_empty() && !is_repeat {
            out.send(from, PillarMessage::FetchPayloads(missing.clone()));
        }
        let held = WithPayloads { part, payloads };
        self.incomplete.0.insert(key, IncompletePart { held, missing, fetched_bytes: 0 });
        self.release_parts();
    }

    pub(super) fn accept_payload(&mut self, batch: &Batch, out: &mut Out) {
        for ((from, _), pending) in &mut self.incomplete.0 {
            let lacking = pending.missing.len();
            pending.missing.retain(|(_, digest)| *digest != batch.digest());
            if pending.missing.len() == lacking {
                continue;
            }
            pending.held.payloads.insert(batch.digest(), batch.clone());
            pending.fetched_bytes += batch.size_bytes();
            if pending.fetched_bytes >= REPAIR_BYTES_MAX && !pending.missing.is_empty() {
                pending.fetched_bytes = 0;
                out.send(*from, PillarMessage::FetchPayloads(pending.missing.clone()));
            }
        }
        self.release_parts();
    }

    pub(super) fn release_parts(&mut self) {
        let stable = self.stable.order();
        let complete = self.incomplete.0.extract_if(.., |_, pending| {
            pending.missing.retain(|(order, _)| *order > stable);
            pending.missing.is_empty()
        });
        for ((from, _), pending) in complete {
            let held = Box::new(pending.held);
            self.reports.push(PillarReport::Part { from, pillar: self.index, held });
        }
    }

    pub(super) fn refetch_payloads(&mut self, out: &mut Out) {
        for ((from, _), pending) in &mut self.incomplete.0 {
            pending.fetched_bytes = 0;
            out.send(*from, PillarMessage::FetchPayloads(pending.missing.clone()));
        }
    }

    pub(super) fn serve_payloads(
        &self,
        to: NodeId,
        wanted: &[(OrderNumber, Digest)],
        out: &mut Out,
    ) {
        let mut bytes = 0;
        for batch in wanted.iter().filter_map(|(order, digest)| self.payload(*order, *digest)) {
            out.send(to, PillarMessage::Payload(batch.clone()));
            bytes += batch.size_bytes();
            if bytes >= REPAIR_BYTES_MAX {
                return;
            }
        }
    }

    fn payload(&self, order: OrderNumber, digest: Digest) -> Option<&Batch> {
        self.log.payload(order, digest).or(self.transition.payload(digest))
    }
}
