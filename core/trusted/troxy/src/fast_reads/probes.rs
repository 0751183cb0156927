//! Holds fast reads while the peers are probed for their read indexes.

use std::collections::{BTreeMap, VecDeque};

use troika_wire::NodeId;
use troika_wire::epoch::Position;
use troika_wire::stage::Time;

use crate::in_flight::PendingRequest;

#[derive(Default)]
pub struct Probes {
    /// Reads that arrived after the last probe was sent, so its answers cannot confirm them.
    unprobed: Vec<PendingRequest>,
    rounds: VecDeque<Round>,
    sent: u64,
}

struct Round {
    number: u64,
    reads: Vec<PendingRequest>,
    own_read_index: Position,
    read_indexes: BTreeMap<NodeId, Position>,
    deadline: Time,
}

impl Probes {
    pub fn wait(&mut self, read: PendingRequest) {
        self.unprobed.push(read);
    }

    /// Returns the number of a probe to send. While a probe is outstanding, reads queue for the
    /// next.
    pub fn begin(
        &mut self,
        own_read_index: Position,
        peers_needed: usize,
        deadline: Time,
    ) -> Option<u64> {
        let is_out =
            self.rounds.back().is_some_and(|round| round.read_indexes.len() < peers_needed);
        if is_out || self.unprobed.is_empty() {
            return None;
        }
        self.sent += 1;
        let (reads, read_indexes) = (std::mem::take(&mut self.unprobed), BTreeMap::new());
        let round = Round { number: self.sent, reads, own_read_index, read_indexes, deadline };
        self.rounds.push_back(round);
        Some(self.sent)
    }

    pub fn awaits(&self, number: u64) -> bool {
        self.rounds.iter().any(|round| round.number == number)
    }

    pub fn on_read_index(&mut self, number: u64, peer: NodeId, read_index: Position) {
        if let Some(round) = self.rounds.iter_mut().find(|round| round.number == number) {
            round.read_indexes.entry(peer).or_insert(read_index);
        }
    }

    /// f+1 Troxies authenticated the receipt of an acknowledged write, so at least one of any f+1
    /// read indexes covers that write.
    pub fn take_confirmed(
        &mut self,
        applied: Position,
        peers_needed: usize,
    ) -> Vec<PendingRequest> {
        self.take_where(|round| {
            round.own_read_index <= applied
                && round.read_indexes.values().filter(|read_index| **read_index <= applied).count()
                    >= peers_needed
        })
    }

    pub fn take_overdue(&mut self, now: Time) -> Vec<PendingRequest> {
        self.take_where(|round| now >= round.deadline)
    }

    pub fn take_all(&mut self) -> Vec<PendingRequest> {
        let mut reads = self.take_where(|_| true);
        reads.append(&mut self.unprobed);
        reads
    }

    pub fn deadline(&self) -> Option<Time> {
        self.rounds.front().map(|round| round.deadline)
    }

    pub fn waiting(&self) -> usize {
        self.unprobed.len() + self.rounds.iter().map(|round| round.reads.len()).sum::<usize>()
    }

    fn take_where(&mut self, is_over: impl Fn(&Round) -> bool) -> Vec<PendingRequest> {
        let mut reads = Vec::new();
        self.rounds.retain_mut(|round| {
            let is_over = is_over(round);
            if is_over {
                reads.append(&mut round.reads);
            }
            !is_over
        });
        reads
    }
}
