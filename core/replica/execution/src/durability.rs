//! Persist before send: what may leave the replica waits here until all that it rests on is on
//! disk.
//!
//! One append is under way at a time, and what gathers meanwhile shares the next fsync. Batches
//! that wrote nothing are logged too, but wait for no fsync and cause none.

use std::collections::VecDeque;

use troika_store::State;
use troika_wire::Epoch;
use troika_wire::codec::encode;
use troika_wire::epoch::Position;
use troika_wire::log::{Append, CertifiedCheckpoint, Record};

use crate::messages::{LogJob, Out, Output, Save};

const UNSYNCED_BYTES_MAX: usize = 16 * 1024 * 1024;
const LAZY_BYTES_MAX: usize = 1024 * 1024;
const HELD_MAX: usize = 4096;
/// A save is due after this much change or this long, and execution waits at the maximum.
const SAVE_BYTES: usize = 16 * 1024 * 1024;
const SAVE_TICKS: u32 = 20;
const UNSAVED_BYTES_MAX: usize = 64 * 1024 * 1024;
/// In a large store each key costs a save several pages, and a save can take seconds. Execution
/// does not stop for that long: it rests a tick between batches for each time this many keys wait.
const SAVE_KEYS: usize = 8 * 1024;
/// The memory that a changed key takes besides its value.
const KEY_BYTES: usize = 1024;
const STALL_TICKS: u32 = 50;

#[derive(Default)]
pub struct Durability {
    floor: Epoch,
    unsynced: Vec<Record>,
    unsynced_bytes: usize,
    unsaved_bytes: usize,
    unsaved_keys: usize,
    /// Since the last record.
    rested_ticks: usize,
    appends: Jobs,
    saves: Jobs,
    /// Each with the numbers of the append and the save that it waits for.
    held: VecDeque<(u64, u64, Output)>,
    durable: Position,
}

#[derive(Default)]
struct Jobs {
    done: u64,
    needed: u64,
    /// The position that the job under way will reach.
    under_way: Option<Position>,
    reached: Position,
    /// Since the last job began.
    ticks: u32,
}

impl Jobs {
    fn need_next(&mut self) {
        self.needed = self.done + u64::from(self.under_way.is_some()) + 1;
    }

    fn begin(&mut self, position: Position) {
        (self.under_way, self.ticks) = (Some(position), 0);
    }

    fn finish(&mut self) {
        self.done += 1;
        self.reached = self.under_way.take().unwrap_or_default().max(self.reached);
    }

    fn are_owed(&self) -> bool {
        self.done < self.needed
    }
}

impl Durability {
    pub fn new(floor: Epoch, saved: Position, logged: Position) -> Self {
        let jobs = |reached| Jobs { reached, ..Jobs::default() };
        Self {
            floor,
            appends: jobs(logged),
            saves: jobs(saved),
            durable: logged,
            ..Self::default()
        }
    }

    pub fn floor(&self) -> Epoch {
        self.floor
    }

    /// Where a restart would find this replica.
    pub fn position(&self) -> Position {
        self.durable
    }

    pub fn raise_floor(&mut self, epoch: Epoch) {
        self.floor = self.floor.max(epoch);
        self.appends.need_next();
    }

    pub fn log(&mut self, record: Record, keys_to_save: usize, must_last: bool) {
        self.unsynced_bytes += record.size_bytes();
        self.unsaved_bytes += record.size_bytes() + keys_to_save * KEY_BYTES;
        self.unsaved_keys += keys_to_save;
        self.rested_ticks = 0;
        self.unsynced.push(record);
        if must_last {
            self.appends.need_next();
        }
    }

    /// After a state transfer the log does not lead to the state, so only a save makes it last.
    pub fn need_save(&mut self) {
        self.saves.need_next();
    }

    pub fn hold(&mut self, output: Output) {
        self.held.push_back((self.appends.needed, self.saves.needed, output));
    }

    pub fn appended(&mut self) {
        self.appends.finish();
    }

    /// Returns whether the current state grew from the one that was saved.
    pub fn saved(&mut self, out: &mut Out) -> bool {
        self.saves.finish();
        out.output(Output::Log(LogJob::Trim(self.saves.reached)));
        !self.saves.are_owed()
    }

    /// `resting` is the latest landmark that the replica has reached, with its state.
    pub fn end_turn(&mut self, (landmark, state): &(CertifiedCheckpoint, State), out: &mut Out) {
        if !self.saves.are_owed() {
            self.durable = self.appends.reached.max(self.saves.reached);
        }
        let is_safe = |(append, save, _): &mut (u64, u64, Output)| {
            *append <= self.appends.done && *save <= self.saves.done
        };
        while let Some((.., output)) = self.held.pop_front_if(is_safe) {
            out.output(output);
        }

        if self.appends.under_way.is_none()
            && (self.appends.are_owed() || self.unsynced_bytes > LAZY_BYTES_MAX)
        {
            let records = std::mem::take(&mut self.unsynced);
            self.unsynced_bytes = 0;
            self.appends.begin(records.last().map(Record::position).unwrap_or_default());
            out.output(Output::Log(LogJob::Append(Append { floor: self.floor, records })));
        }
        let is_due = self.saves.are_owed()
            || self.unsaved_bytes > SAVE_BYTES
            || self.unsaved_keys > SAVE_KEYS
            || self.saves.ticks > SAVE_TICKS;
        if self.saves.under_way.is_none() && is_due && landmark.position() > self.saves.reached {
            (self.unsaved_bytes, self.unsaved_keys) = (0, 0);
            self.saves.begin(landmark.position());
            out.output(Output::Save(Save { state: state.clone(), label: encode(landmark).into() }));
        }
    }

    pub fn tick(&mut self) {
        self.rested_ticks += 1;
        for jobs in [&mut self.appends, &mut self.saves] {
            jobs.ticks = jobs.ticks.saturating_add(1);
        }
    }

    /// Execution waits while the disk is this far behind.
    pub fn is_congested(&self) -> bool {
        self.unsynced_bytes > UNSYNCED_BYTES_MAX
            || self.held.len() > HELD_MAX
            || (self.saves.under_way.is_some()
                && (self.unsaved_bytes > UNSAVED_BYTES_MAX
                    || self.rested_ticks < self.unsaved_keys / SAVE_KEYS))
    }

    pub fn is_stalled(&self) -> bool {
        self.appends.under_way.is_some() && self.appends.ticks > STALL_TICKS
    }

    pub fn owes_save(&self) -> bool {
        self.saves.are_owed()
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::epoch::MemberKeys;
    use troika_wire::{Digest, Protocol};

    use super::*;

    #[test]
    fn a_long_save_slows_execution_down_and_does_not_stop_it() {
        let roster = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3]).unwrap();
        let record = || Record::Epoch(Box::new(roster.genesis().clone()));
        let mut durability = Durability::default();
        durability.saves.begin(Position::default());
        for (keys, ticks) in [(SAVE_KEYS - 1, 0), (1, 1), (1, 1), (SAVE_KEYS, 2)] {
            durability.log(record(), keys, true);
            for _ in 0..ticks {
                assert!(durability.is_congested());
                durability.tick();
            }
            assert!(!durability.is_congested());
        }

        durability.log(record(), UNSAVED_BYTES_MAX / KEY_BYTES, true);
        (0..100).for_each(|_| durability.tick());
        assert!(durability.is_congested());
        durability.saved(&mut Out::default());
        assert!(!durability.is_congested());
    }
}
