//! A bundle in flight, and the vote on its replies.

use bytes::Bytes;
use smallvec::SmallVec;
use troika_wire::bundle::Bundle;
use troika_wire::cache::Via;
use troika_wire::envelope::Request;
use troika_wire::epoch::Position;
use troika_wire::stage::Time;
use troika_wire::{Digest, NodeId, OrderNumber};

use crate::messages::{CacheVariant, Out, Output, RequestError, Ticket};

/// A resent bundle is executed, as a duplicate, under several order numbers. Each node's first vote
/// and its latest votes are kept.
const VOTES_PER_NODE_MAX: usize = 4;

pub struct PendingRequest {
    pub ticket: Ticket,
    pub request: Request,
    pub expires: Time,
    /// When the request began to wait for a probe or for ordering.
    pub since: Time,
    pub via: Via,
    pub cache_key: Option<Digest>,
    pub variant: Option<Box<CacheVariant>>,
}

impl PendingRequest {
    pub fn fail(&self, why: RequestError, out: &mut Out) {
        out.output(Output::Answer(self.ticket, Err(why), self.via));
    }
}

pub struct InFlightBundle {
    pub bundle: Bundle,
    /// In the bundle's order. A request that has timed out is `None`.
    pub requests: Vec<Option<PendingRequest>>,
    pub sent_at: Time,
    pub is_latency_sample: bool,
    pub resends: u32,
    pub resend_at: Time,
    pub result: Option<VoteResult>,
    votes: SmallVec<[ReplyVote; 3]>,
}

/// One node's authenticated digest of the replies.
pub struct ReplyVote {
    pub node: NodeId,
    pub order: OrderNumber,
    pub receipt: Digest,
    pub replies: Digest,
    /// The replies themselves. Only this node's own replica supplies them, and they match the
    /// digest.
    pub bytes: Option<Bytes>,
}

/// A vote that has reached a quorum while the replies' bytes are still missing.
pub struct VoteResult {
    pub position: Position,
    pub replies: Digest,
    /// The nodes to fetch the bytes from, in rotation.
    pub holders: SmallVec<[NodeId; 4]>,
    pub fetch_at: Time,
}

impl InFlightBundle {
    pub fn new(
        bundle: Bundle,
        requests: Vec<Option<PendingRequest>>,
        sent_at: Time,
        resend_at: Time,
        is_latency_sample: bool,
    ) -> Self {
        let (resends, result, votes) = (0, None, SmallVec::new());
        Self { bundle, requests, sent_at, is_latency_sample, resends, resend_at, result, votes }
    }

    /// Returns the nodes that agree with this vote, if they are a quorum.
    pub fn add_vote(&mut self, vote: ReplyVote, quorum: usize) -> Option<SmallVec<[NodeId; 4]>> {
        let (node, receipt) = (vote.node, vote.receipt);
        if self.votes.iter().any(|other| (other.node, other.receipt) == (node, receipt)) {
            return None;
        }
        let earlier = self.votes.iter().enumerate().filter(|(_, other)| other.node == node);
        let earlier: SmallVec<[usize; VOTES_PER_NODE_MAX]> = earlier.map(|(at, _)| at).collect();
        if earlier.len() == VOTES_PER_NODE_MAX {
            self.votes.remove(earlier[1]);
        }
        self.votes.push(vote);

        let agreeing = self.votes.iter().filter(|other| other.receipt == receipt);
        let agreeing: SmallVec<[NodeId; 4]> = agreeing.map(|other| other.node).collect();
        (agreeing.len() >= quorum).then_some(agreeing)
    }

    pub fn has_voted_at_result_position(&self, node: NodeId) -> bool {
        let order = self.result.as_ref().map(|result| result.position.order);
        self.votes.iter().any(|other| other.node == node && Some(other.order) == order)
    }

    pub fn voted_bytes(&self) -> Option<Bytes> {
        let voted = self.result.as_ref()?.replies;
        self.votes
            .iter()
            .filter(|other| other.replies == voted)
            .find_map(|other| other.bytes.clone())
    }

    pub fn deadline(&self) -> Time {
        let expiries = self.requests.iter().flatten().map(|pending| pending.expires);
        let fetch = self.result.as_ref().map(|result| result.fetch_at);
        expiries.chain(fetch).fold(self.resend_at, Time::min)
    }
}
