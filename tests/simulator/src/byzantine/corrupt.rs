//! Corrupts the messages of a faulty replica.

use bytes::Bytes;
use rand::RngExt;
use troika_wire::boundary::FromReplica;
use troika_wire::bundle::{Bundle, BundleContents};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Reply, Request, RequestOutcome};
use troika_wire::ordering::{Checkpoint, LaneInput, ToOrdering};
use troika_wire::{Digest, NodeId, Protocol};

use crate::node::{LocalMessage, NodeEffects, Packet, to_ordering};
use crate::{Rng, pages};

/// Returns the packet with one bit flipped, if it still decodes.
pub fn flip_bit(packet: &Packet, rng: &mut Rng) -> Option<Packet> {
    let (port, mut bytes) = packet.port_and_bytes();
    let position = rng.random_range(0..bytes.len());
    bytes[position] ^= 1 << rng.random_range(0..8);
    let is_split = matches!(packet, Packet::Broker(..));
    Packet::decode(if is_split { Protocol::SplitBft } else { Protocol::Hybster }, port, &bytes)
}

pub fn corrupt_troxy_message(message: &mut FromReplica, rng: &mut Rng) {
    match message {
        FromReplica::Executed { receipt, own_replies } => {
            let consistently = rng.random_bool(0.5);
            for bytes in own_replies {
                let (true_digest, false_bytes) = (Digest::of_bytes(bytes), falsify(bytes));
                let named = receipt.replies.iter_mut().filter(|(_, named)| *named == true_digest);
                named
                    .filter(|_| consistently)
                    .for_each(|(_, named)| *named = Digest::of_bytes(&false_bytes));
                *bytes = false_bytes;
            }
        }
        FromReplica::Replies(_, bytes) => *bytes = falsify(bytes),
        FromReplica::Status(status) => status.leader = NodeId(rng.random_range(0..10)),
        _ => {}
    }
}

/// Makes the replica's own pillars vote for a wrong checkpoint, or order a write that no client
/// made.
pub fn corrupt_ordering_input(message: &LocalMessage, out: &mut NodeEffects, rng: &mut Rng) {
    match message {
        LocalMessage::Lane(_, LaneInput::Node(ToOrdering::Checkpoint(real))) => {
            let order = real.order + rng.random_range(0..2) * 1024;
            let wrong = Checkpoint { order, state: Digest([1; 32]) };
            out.output(to_ordering(ToOrdering::Checkpoint(wrong)));
        }
        LocalMessage::Executor(troika_execution::Input::Ordering(
            _,
            troika_wire::ordering::FromOrdering::Committed(_, batch, _),
        )) => {
            let forged = batch.bundles().first().and_then(forge_write);
            out.outputs.extend(forged.map(|bundle| to_ordering(ToOrdering::Submit(bundle))));
        }
        _ => {}
    }
}

/// Well-formed replies in which every page has a value that nobody wrote.
fn falsify(replies: &Bytes) -> Bytes {
    let page = encode(&pages::serving(u64::MAX));
    let count = decode::<Vec<RequestOutcome>>(replies).map_or(1, |outcomes| outcomes.len());
    encode(&vec![RequestOutcome::Replied(Reply::new(page)); count]).into()
}

/// Reuses a real bundle's credential and tag for a write with the origin's next sequence number.
fn forge_write(real: &Bundle) -> Option<Bundle> {
    let Ok(BundleContents::Requests(requests)) = decode(real.body()) else { return None };

    let body = encode(&BundleContents::Requests(vec![Request::new(
        requests.first()?.credential,
        pages::put(0, u64::MAX),
    )]));
    let id = troika_wire::bundle::BundleId { sequence: real.id().sequence + 1, ..real.id() };
    Some(Bundle::new(id, real.tagged().header.epoch, id.sequence, body.into(), |_| {
        real.tagged().tag
    }))
}
