//! A view-change message counts only once its batches are held. Otherwise a faulty replica could
//! get a digest proposed whose batch nobody has.

use std::collections::BTreeMap;

use troika_wire::bundle::Batch;
use troika_wire::{Digest, NodeId, OrderNumber};

use super::Pillar;
use super::repair::REPAIR_BYTES_MAX;
use crate::internal::{Held, Out, Payloads, Report};
use crate::messages::Message;
use crate::view_change::Part;

/// The latest part of each kind from each sender that still lacks batches.
#[derive(Default)]
pub struct Incomplete(BTreeMap<(NodeId, u8), Parked>);

struct Parked {
    held: Held<Part>,
    missing: Vec<(OrderNumber, Digest)>,
    /// Bytes that have come since the last fetch. A full answer means that more can be asked for.
    fetched_bytes: usize,
}

impl Incomplete {
    pub fn retained(&self) -> usize {
        self.0.values().map(|parked| 1 + parked.held.payloads.len()).sum()
    }
}

impl Pillar {
    pub(super) fn accept_part(&mut self, from: NodeId, part: Part, out: &mut Out) {
        let key = (from, part.kind());
        let earlier = self.incomplete.0.remove(&key);
        let is_repeat = earlier.as_ref().is_some_and(|parked| parked.held.part == part);
        let fetched = earlier.map(|parked| parked.held.payloads).unwrap_or_default();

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
            out.send(from, Message::FetchPayloads(missing.clone()));
        }
        let held = Held { part, payloads };
        self.incomplete.0.insert(key, Parked { held, missing, fetched_bytes: 0 });
        self.release_parts();
    }

    pub(super) fn accept_payload(&mut self, batch: &Batch, out: &mut Out) {
        for ((from, _), parked) in &mut self.incomplete.0 {
            let lacking = parked.missing.len();
            parked.missing.retain(|(_, digest)| *digest != batch.digest());
            if parked.missing.len() == lacking {
                continue;
            }
            parked.held.payloads.insert(batch.digest(), batch.clone());
            parked.fetched_bytes += batch.size_bytes();
            if parked.fetched_bytes >= REPAIR_BYTES_MAX && !parked.missing.is_empty() {
                parked.fetched_bytes = 0;
                out.send(*from, Message::FetchPayloads(parked.missing.clone()));
            }
        }
        self.release_parts();
    }

    pub(super) fn release_parts(&mut self) {
        let stable = self.stable.order();
        let complete = self.incomplete.0.extract_if(.., |_, parked| {
            parked.missing.retain(|(order, _)| *order > stable);
            parked.missing.is_empty()
        });
        for ((from, _), parked) in complete {
            let held = Box::new(parked.held);
            self.reports.push(Report::Part { from, pillar: self.index, held });
        }
    }

    pub(super) fn refetch_payloads(&mut self, out: &mut Out) {
        for ((from, _), parked) in &mut self.incomplete.0 {
            parked.fetched_bytes = 0;
            out.send(*from, Message::FetchPayloads(parked.missing.clone()));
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
            out.send(to, Message::Payload(batch.clone()));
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
