//! Reads that wait to learn how far the peers have got.

use std::collections::{BTreeMap, VecDeque};

use troika_wire::NodeId;
use troika_wire::epoch::Position;
use troika_wire::stage::Time;

use crate::flight::Pending;

#[derive(Default)]
pub struct Probes {
    /// They came after the last probe was sent, so its answers say nothing about them.
    unprobed: Vec<Pending>,
    rounds: VecDeque<Round>,
    sent: u64,
}

struct Round {
    number: u64,
    reads: Vec<Pending>,
    own_mark: Position,
    marks: BTreeMap<NodeId, Position>,
    deadline: Time,
}

impl Probes {
    pub fn wait(&mut self, read: Pending) {
        self.unprobed.push(read);
    }

    /// Returns the number of a probe to send. While one is out, reads gather for the next.
    pub fn begin(
        &mut self,
        own_mark: Position,
        peers_needed: usize,
        deadline: Time,
    ) -> Option<u64> {
        let is_out = self.rounds.back().is_some_and(|round| round.marks.len() < peers_needed);
        if is_out || self.unprobed.is_empty() {
            return None;
        }
        self.sent += 1;
        let (reads, marks) = (std::mem::take(&mut self.unprobed), BTreeMap::new());
        self.rounds.push_back(Round { number: self.sent, reads, own_mark, marks, deadline });
        Some(self.sent)
    }

    pub fn awaits(&self, number: u64) -> bool {
        self.rounds.iter().any(|round| round.number == number)
    }

    pub fn hear(&mut self, number: u64, peer: NodeId, mark: Position) {
        if let Some(round) = self.rounds.iter_mut().find(|round| round.number == number) {
            round.marks.entry(peer).or_insert(mark);
        }
    }

    /// An acknowledged write was stamped by f+1 Troxies, so it is below one of any f+1 marks.
    pub fn take_confirmed(&mut self, applied: Position, peers_needed: usize) -> Vec<Pending> {
        self.take_where(|round| {
            round.own_mark <= applied
                && round.marks.values().filter(|mark| **mark <= applied).count() >= peers_needed
        })
    }

    pub fn take_overdue(&mut self, now: Time) -> Vec<Pending> {
        self.take_where(|round| now >= round.deadline)
    }

    pub fn take_all(&mut self) -> Vec<Pending> {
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

    fn take_where(&mut self, is_over: impl Fn(&Round) -> bool) -> Vec<Pending> {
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
