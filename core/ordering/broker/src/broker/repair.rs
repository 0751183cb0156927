//! Links lose messages. Each broker says how far it is, and the others send what it lacks.

use troika_splitbft::{Prepare, Signed};
use troika_wire::{Digest, NodeId, OrderNumber};

use super::Broker;
use crate::log::Proposed;
use crate::messages::{Message, Progress};

/// Repairs, fetches and view changes are dear, and a faulty peer could ask for them without end.
const FAVOURS_PER_TICK: u8 = 8;
const BYTES_PER_FAVOUR: usize = 2 * 1024 * 1024;

pub struct Repair {
    peers: Vec<Peer>,
    /// This node's next decision as of the last two ticks, the older first.
    earlier_decisions: [OrderNumber; 2],
    has_reported_gap: bool,
}

#[derive(Clone, Default)]
struct Peer {
    next_decision: OrderNumber,
    favours: u8,
}

impl Repair {
    pub fn new(nodes: usize) -> Self {
        let peers = vec![Peer::default(); nodes];
        Self { peers, earlier_decisions: [0; 2], has_reported_gap: false }
    }

    pub fn tick(&mut self, next_decision: OrderNumber) {
        self.peers.iter_mut().for_each(|peer| peer.favours = 0);
        self.earlier_decisions = [self.earlier_decisions[1], next_decision];
        self.has_reported_gap = false;
    }

    /// Returns whether that node may still cost this one work in this tick.
    pub fn spend_on(&mut self, node: NodeId) -> bool {
        let favours = &mut self.peers[node.index()].favours;
        *favours = favours.saturating_add(1);
        *favours <= FAVOURS_PER_TICK
    }

    fn lags(&mut self, node: NodeId, next_decision: OrderNumber) -> bool {
        let before = std::mem::replace(&mut self.peers[node.index()].next_decision, next_decision);
        before == next_decision || next_decision < self.earlier_decisions[0]
    }
}

impl Broker {
    pub(super) fn progress(&self) -> Progress {
        Progress {
            view: self.standing.view,
            established: self.standing.established,
            wish: self.wishes[self.seat().me.index()],
            stable: self.window.stable(),
            next_decision: self.next_decision,
        }
    }

    pub(super) fn report_gap(&mut self) {
        if !std::mem::replace(&mut self.repair.has_reported_gap, true) {
            self.out.send(self.leader(), Message::Gap(self.progress()));
        }
    }

    pub(super) fn hear_progress(&mut self, peer: NodeId, theirs: Progress, is_urgent: bool) {
        self.hear_wish(peer, theirs.wish);
        if !self.repair.spend_on(peer) {
            return;
        }
        let (me, ours) = (self.seat().me, self.progress());
        if theirs.stable < ours.stable {
            self.out.send(peer, Message::Stable(self.stable.clone()));
        }
        for (_, ballots) in
            self.checkpoint_votes.iter().filter(|(order, _)| **order > theirs.stable)
        {
            if let Some(own) = ballots.of(me) {
                self.out.send(peer, Message::CheckpointVote(own.clone()));
            }
        }
        let is_in_earlier_view = (theirs.view, theirs.established) < (ours.view, true);
        if let Some(new_view) = self.standing.new_view.as_ref().filter(|_| is_in_earlier_view) {
            self.out.send(peer, Message::NewView(new_view.clone()));
        }
        if self.repair.lags(peer, theirs.next_decision) || is_urgent {
            self.resend_from(peer, theirs.next_decision);
        }
    }

    fn resend_from(&mut self, peer: NodeId, first: OrderNumber) {
        let (me, view, mut bytes) = (self.seat().me, self.standing.view, 0);
        for (_, slot) in self.log.range(first..) {
            if bytes > BYTES_PER_FAVOUR {
                return;
            }
            if let Some((proof, batch)) = &slot.decided {
                bytes += batch.size_bytes();
                self.out.send(peer, Message::Decision(proof.clone(), batch.clone()));
                continue;
            }
            match slot.proposed_in(view) {
                Some(&Proposed { proposal, ref batch, by_leader: Some(by) }) if by.node == me => {
                    bytes += batch.size_bytes();
                    let first = Signed { statement: Prepare(proposal), by };
                    self.out.send(peer, Message::PrePrepare(first, batch.clone()));
                }
                _ => {
                    if let Some(own) = slot.prepares.of(me) {
                        self.out.send(peer, Message::Prepare(own.clone()));
                    }
                }
            }
            if let Some(own) = slot.commits.of(me) {
                self.out.send(peer, Message::Commit(own.clone()));
            }
        }
    }

    pub(super) fn send_batches(&mut self, peer: NodeId, wanted: &[(OrderNumber, Digest)]) {
        if !self.repair.spend_on(peer) {
            return;
        }
        let (wanted, mut bytes) = (wanted.iter().take(self.seat().settings.window as usize), 0);
        for batch in wanted.filter_map(|(order, digest)| self.log.get(order)?.batch(*digest)) {
            if bytes > BYTES_PER_FAVOUR {
                return;
            }
            bytes += batch.size_bytes();
            self.out.send(peer, Message::Batch(batch.clone()));
        }
    }
}
