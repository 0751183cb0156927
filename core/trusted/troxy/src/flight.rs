//! One bundle on its way, and the vote on its replies.

use bytes::Bytes;
use smallvec::SmallVec;
use troika_wire::bundle::Bundle;
use troika_wire::cache::Via;
use troika_wire::envelope::Request;
use troika_wire::epoch::Position;
use troika_wire::stage::Time;
use troika_wire::{Digest, NodeId, OrderNumber};

use crate::messages::{Out, Output, Ticket, Unavailable, Variant};

/// A bundle that is sent again is executed, as a duplicate, under several order numbers. Each
/// node's first ballot and its latest ones are kept.
const BALLOTS_PER_NODE_MAX: usize = 4;

pub struct Pending {
    pub ticket: Ticket,
    pub request: Request,
    pub expires: Time,
    /// When it began to wait for a probe, or for ordering.
    pub since: Time,
    pub via: Via,
    pub cache_key: Option<Digest>,
    pub variant: Option<Box<Variant>>,
}

impl Pending {
    pub fn fail(&self, why: Unavailable, out: &mut Out) {
        out.output(Output::Answer(self.ticket, Err(why), self.via));
    }
}

pub struct Flight {
    pub bundle: Bundle,
    /// In the bundle's order. Emptied where the client has been told that time is up.
    pub requests: Vec<Option<Pending>>,
    pub launched_at: Time,
    pub shows_base_latency: bool,
    pub resends: u32,
    pub resend_at: Time,
    pub verdict: Option<Verdict>,
    ballots: SmallVec<[Ballot; 3]>,
}

/// One node's stamped word on the replies.
pub struct Ballot {
    pub node: NodeId,
    pub order: OrderNumber,
    pub receipt: Digest,
    pub replies: Digest,
    /// Only from this node's own replica, and only if they have the digest that it gave.
    pub bytes: Option<Bytes>,
}

/// The vote is won, but the bytes are not here.
pub struct Verdict {
    pub position: Position,
    pub replies: Digest,
    /// The nodes to fetch them from, in turn.
    pub holders: SmallVec<[NodeId; 4]>,
    pub fetch_at: Time,
}

impl Flight {
    pub fn new(
        bundle: Bundle,
        requests: Vec<Option<Pending>>,
        launched_at: Time,
        resend_at: Time,
        shows_base_latency: bool,
    ) -> Self {
        let (resends, verdict, ballots) = (0, None, SmallVec::new());
        Self {
            bundle,
            requests,
            launched_at,
            shows_base_latency,
            resends,
            resend_at,
            verdict,
            ballots,
        }
    }

    /// Returns the nodes that agree with this ballot, if they are a quorum.
    pub fn cast(&mut self, ballot: Ballot, quorum: usize) -> Option<SmallVec<[NodeId; 4]>> {
        let (node, receipt) = (ballot.node, ballot.receipt);
        if self.ballots.iter().any(|cast| (cast.node, cast.receipt) == (node, receipt)) {
            return None;
        }
        let earlier = self.ballots.iter().enumerate().filter(|(_, cast)| cast.node == node);
        let earlier: SmallVec<[usize; BALLOTS_PER_NODE_MAX]> = earlier.map(|(at, _)| at).collect();
        if earlier.len() == BALLOTS_PER_NODE_MAX {
            self.ballots.remove(earlier[1]);
        }
        self.ballots.push(ballot);

        let agreeing = self.ballots.iter().filter(|cast| cast.receipt == receipt);
        let agreeing: SmallVec<[NodeId; 4]> = agreeing.map(|cast| cast.node).collect();
        (agreeing.len() >= quorum).then_some(agreeing)
    }

    pub fn has_voted_on_verdict(&self, node: NodeId) -> bool {
        let order = self.verdict.as_ref().map(|verdict| verdict.position.order);
        self.ballots.iter().any(|cast| cast.node == node && Some(cast.order) == order)
    }

    pub fn voted_bytes(&self) -> Option<Bytes> {
        let voted = self.verdict.as_ref()?.replies;
        self.ballots.iter().filter(|cast| cast.replies == voted).find_map(|cast| cast.bytes.clone())
    }

    pub fn deadline(&self) -> Time {
        let expiries = self.requests.iter().flatten().map(|pending| pending.expires);
        let fetch = self.verdict.as_ref().map(|verdict| verdict.fetch_at);
        expiries.chain(fetch).fold(self.resend_at, Time::min)
    }
}
