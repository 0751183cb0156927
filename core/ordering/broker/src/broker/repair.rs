//! Retransmits lost messages. Each broker reports its progress, and peers send what it is missing.

use troika_splitbft::{Prepare, Signed};
use troika_wire::{Digest, NodeId, OrderNumber};

use super::Broker;
use crate::log::ProposedBatch;
use crate::messages::{BrokerMessage, BrokerProgress};

/// Rate limit per peer. Repairs, fetches and view changes are expensive, and a faulty peer could
/// request them endlessly.
const REQUESTS_PER_TICK_MAX: u8 = 8;
const RESPONSE_BYTES_MAX: usize = 2 * 1024 * 1024;

pub struct RepairState {
    peers: Vec<Peer>,
    /// This node's next undecided order number at the last two ticks, oldest first.
    earlier_decisions: [OrderNumber; 2],
    has_reported_gap: bool,
}

#[derive(Clone, Default)]
struct Peer {
    next_decision: OrderNumber,
    requests: u8,
}

impl RepairState {
    pub fn new(nodes: usize) -> Self {
        let peers = vec![Peer::default(); nodes];
        Self { peers, earlier_decisions: [0; 2], has_reported_gap: false }
    }

    pub fn tick(&mut self, next_decision: OrderNumber) {
        self.peers.iter_mut().for_each(|peer| peer.requests = 0);
        self.earlier_decisions = [self.earlier_decisions[1], next_decision];
        self.has_reported_gap = false;
    }

    /// Counts a request from `node`. Returns whether it is within this tick's rate limit.
    pub fn allow_request(&mut self, node: NodeId) -> bool {
        let requests = &mut self.peers[node.index()].requests;
        *requests = requests.saturating_add(1);
        *requests <= REQUESTS_PER_TICK_MAX
    }

    fn is_lagging(&mut self, node: NodeId, next_decision: OrderNumber) -> bool {
        let before = std::mem::replace(&mut self.peers[node.index()].next_decision, next_decision);
        before == next_decision || next_decision < self.earlier_decisions[0]
    }
}

impl Broker {
    pub(super) fn progress(&self) -> BrokerProgress {
        BrokerProgress {
            view: self.current.view,
            established: self.current.established,
            requested_view: self.requested_views[self.context().me.index()],
            stable: self.window.stable(),
            next_decision: self.next_decision,
        }
    }

    pub(super) fn report_gap(&mut self) {
        if !std::mem::replace(&mut self.repair.has_reported_gap, true) {
            self.out.send(self.leader(), BrokerMessage::Gap(self.progress()));
        }
    }

    pub(super) fn handle_progress(&mut self, peer: NodeId, theirs: BrokerProgress, urgent: bool) {
        self.handle_view_request(peer, theirs.requested_view);
        if !self.repair.allow_request(peer) {
            return;
        }
        let (me, ours) = (self.context().me, self.progress());
        if theirs.stable < ours.stable {
            self.out.send(peer, BrokerMessage::Stable(self.stable.clone()));
        }
        for (_, votes) in self.checkpoint_votes.iter().filter(|(order, _)| **order > theirs.stable)
        {
            if let Some(own) = votes.get(me) {
                self.out.send(peer, BrokerMessage::CheckpointVote(own.clone()));
            }
        }
        let is_in_earlier_view = (theirs.view, theirs.established) < (ours.view, true);
        if let Some(new_view) = self.current.new_view.as_ref().filter(|_| is_in_earlier_view) {
            self.out.send(peer, BrokerMessage::NewView(new_view.clone()));
        }
        if self.repair.is_lagging(peer, theirs.next_decision) || urgent {
            self.resend_from(peer, theirs.next_decision);
        }
    }

    fn resend_from(&mut self, peer: NodeId, first: OrderNumber) {
        let (me, view, mut bytes) = (self.context().me, self.current.view, 0);
        for (_, slot) in self.log.range(first..) {
            if bytes > RESPONSE_BYTES_MAX {
                return;
            }
            if let Some((proof, batch)) = &slot.decided {
                bytes += batch.size_bytes();
                self.out.send(peer, BrokerMessage::Decision(proof.clone(), batch.clone()));
                continue;
            }
            match slot.proposed_in(view) {
                Some(&ProposedBatch { proposal, ref batch, leader_signature: Some(by) })
                    if by.node == me =>
                {
                    bytes += batch.size_bytes();
                    let first = Signed { statement: Prepare(proposal), by };
                    self.out.send(peer, BrokerMessage::PrePrepare(first, batch.clone()));
                }
                _ => {
                    if let Some(own) = slot.prepares.get(me) {
                        self.out.send(peer, BrokerMessage::Prepare(own.clone()));
                    }
                }
            }
            if let Some(own) = slot.commits.get(me) {
                self.out.send(peer, BrokerMessage::Commit(own.clone()));
            }
        }
    }

    pub(super) fn send_batches(&mut self, peer: NodeId, wanted: &[(OrderNumber, Digest)]) {
        if !self.repair.allow_request(peer) {
            return;
        }
        let (wanted, mut bytes) = (wanted.iter().take(self.context().settings.window as usize), 0);
        for batch in wanted.filter_map(|(order, digest)| self.log.get(order)?.batch(*digest)) {
            if bytes > RESPONSE_BYTES_MAX {
                return;
            }
            bytes += batch.size_bytes();
            self.out.send(peer, BrokerMessage::Batch(batch.clone()));
        }
    }
}
