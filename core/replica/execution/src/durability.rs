//! Persist before send: holds each output until everything that it depends on is on disk.
//!
//! One append is in flight at a time, and the records that arrive meanwhile share the next fsync.
//! Batches that neither wrote nor read the time are logged too, but need no fsync.

use std::collections::VecDeque;

use troika_store::{Snapshot, is_of_format_1};
use troika_wire::Epoch;
use troika_wire::codec::encode;
use troika_wire::epoch::Position;
use troika_wire::log::{Append, CertifiedCheckpoint, LogRecord};

use crate::messages::{LogJob, Out, Output, SaveJob};

const UNSYNCED_BYTES_MAX: usize = 16 * 1024 * 1024;
/// An append is due after this many bytes, even if no output waits for it.
const APPEND_BYTES: usize = 1024 * 1024;
const HELD_MAX: usize = 4096;
/// A save is due after this many bytes or ticks. Execution pauses at `UNSAVED_BYTES_MAX`.
const SAVE_BYTES: usize = 16 * 1024 * 1024;
const SAVE_TICKS: u32 = 20;
/// Above this many bytes it is due later, so that more short runs are merged away unwritten.
const BUSY_BYTES: usize = 1024 * 1024;
const BUSY_SAVE_TICKS: u32 = 100;
const UNSAVED_BYTES_MAX: usize = 64 * 1024 * 1024;
/// The scrub reads this much for each tick between saves, about 1 MB/s.
const SCRUB_BYTES_PER_TICK: u64 = 100_000;
const SCRUB_TICKS_MAX: u32 = 300;
const STALL_TICKS: u32 = 50;

#[derive(Default)]
pub struct Durability {
    epoch_min: Epoch,
    unsynced: Vec<LogRecord>,
    unsynced_bytes: usize,
    unsaved_bytes: usize,
    is_writing_blocks: bool,
    appends: JobProgress,
    saves: JobProgress,
    /// Outputs, each with the numbers of the append and the save that it waits for.
    held: VecDeque<(u64, u64, Output)>,
    durable: Position,
}

#[derive(Default)]
struct JobProgress {
    done: u64,
    needed: u64,
    /// The position that the job in flight will reach.
    in_flight: Option<Position>,
    reached: Position,
    /// Ticks since the last job began.
    ticks: u32,
}

impl JobProgress {
    fn require_next(&mut self) {
        self.needed = self.done + u64::from(self.in_flight.is_some()) + 1;
    }

    fn begin(&mut self, position: Position) {
        (self.in_flight, self.ticks) = (Some(position), 0);
    }

    fn finish(&mut self) {
        self.done += 1;
        self.reached = self.in_flight.take().unwrap_or_default().max(self.reached);
    }

    fn has_pending(&self) -> bool {
        self.done < self.needed
    }
}

impl Durability {
    pub fn new(epoch_min: Epoch, saved: Position, logged: Position) -> Self {
        let jobs = |reached| JobProgress { reached, ..JobProgress::default() };
        let (appends, saves) = (jobs(logged), jobs(saved));
        Self { epoch_min, appends, saves, durable: logged, ..Self::default() }
    }

    pub fn epoch_min(&self) -> Epoch {
        self.epoch_min
    }

    /// The position that this replica would recover after a restart.
    pub fn position(&self) -> Position {
        self.durable
    }

    pub fn raise_epoch_min(&mut self, epoch: Epoch) {
        self.epoch_min = self.epoch_min.max(epoch);
        self.appends.require_next();
    }

    pub fn log(&mut self, record: LogRecord, needs_sync: bool) {
        self.unsynced_bytes += record.size_bytes();
        self.unsaved_bytes += record.size_bytes();
        self.unsynced.push(record);
        if needs_sync {
            self.appends.require_next();
        }
    }

    /// After a state transfer the log cannot reproduce the state, so only a save makes it durable.
    pub fn require_save(&mut self) {
        self.saves.require_next();
    }

    pub fn hold(&mut self, output: Output) {
        self.held.push_back((self.appends.needed, self.saves.needed, output));
    }

    pub fn on_appended(&mut self) {
        self.appends.finish();
    }

    pub fn on_saved(&mut self, out: &mut Out) {
        self.saves.finish();
        out.output(Output::Log(LogJob::Trim(self.saves.reached)));
    }

    pub fn on_blocks_written(&mut self) {
        self.is_writing_blocks = false;
    }

    /// Takes the latest certified checkpoint that the replica has reached, with its state.
    pub fn end_turn(
        &mut self,
        (certified, state): &(CertifiedCheckpoint, Snapshot),
        out: &mut Out,
    ) {
        if !self.saves.has_pending() {
            self.durable = self.appends.reached.max(self.saves.reached);
        }
        let is_safe = |(append, save, _): &mut (u64, u64, Output)| {
            *append <= self.appends.done && *save <= self.saves.done
        };
        while let Some((.., output)) = self.held.pop_front_if(is_safe) {
            out.output(output);
        }

        if self.appends.in_flight.is_none()
            && (self.appends.has_pending() || self.unsynced_bytes > APPEND_BYTES)
        {
            let records = std::mem::take(&mut self.unsynced);
            self.unsynced_bytes = 0;
            self.appends.begin(records.last().map(LogRecord::position).unwrap_or_default());
            out.output(Output::Log(LogJob::Append(Append { epoch_min: self.epoch_min, records })));
        }
        let is_due = self.saves.has_pending()
            || self.unsaved_bytes > SAVE_BYTES
            || self.saves.ticks
                > if self.unsaved_bytes > BUSY_BYTES { BUSY_SAVE_TICKS } else { SAVE_TICKS };
        // The log of release 0.1.0 is kept until the first cold start, for peers that are behind.
        let is_new = certified.position() > self.saves.reached
            && !is_of_format_1(certified.checkpoint().state);
        if self.saves.in_flight.is_some() || self.is_writing_blocks {
            return;
        }
        if is_due && is_new {
            let scrub_bytes =
                SCRUB_BYTES_PER_TICK * u64::from(self.saves.ticks.min(SCRUB_TICKS_MAX));
            self.unsaved_bytes = 0;
            self.saves.begin(certified.position());
            let (state, label) = (state.clone(), encode(certified).into());
            out.output(Output::Save(SaveJob::Checkpoint { state, label, scrub_bytes }));
        } else if state.store().has_much_unwritten() {
            self.is_writing_blocks = true;
            out.output(Output::Save(SaveJob::Blocks(state.store().clone())));
        }
    }

    pub fn tick(&mut self) {
        for jobs in [&mut self.appends, &mut self.saves] {
            jobs.ticks = jobs.ticks.saturating_add(1);
        }
    }

    /// Whether the disk is so far behind that execution must wait.
    pub fn is_congested(&self) -> bool {
        self.unsynced_bytes > UNSYNCED_BYTES_MAX
            || self.held.len() > HELD_MAX
            || (self.saves.in_flight.is_some() && self.unsaved_bytes > UNSAVED_BYTES_MAX)
    }

    pub fn is_stalled(&self) -> bool {
        self.appends.in_flight.is_some() && self.appends.ticks > STALL_TICKS
    }

    pub fn needs_save(&self) -> bool {
        self.saves.has_pending()
    }
}
