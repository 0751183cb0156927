//! Forgetting history. A compaction bars it at once. It is freed a minute later and a little at a
//! time, so that long reads and watches which are under way can finish.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use troika_operations::kv::{Refusal, Revision};
use troika_wire::bundle::UnixMs;

use super::shelf::Slot;
use super::space::{Head, Space};

const GRACE_MS: UnixMs = 60_000;
/// The agreed time leaps after an outage, and when correct clocks overtake a slow one. History
/// does not age by that: watchers have had no chance to read it.
const LEAP_MS: UnixMs = 30_000;
/// Not at each reading, which would be a write every second.
const FOLLOW_MS: UnixMs = 10_000;
const SKIPPED_REVISIONS_MIN: Revision = 1_000_000_000;
const MARKS_PER_HISTORY: u64 = 10;
/// What a change costs to free, besides its bytes.
const SWEEP_COST: u64 = 4096;
const SWEEP_BUDGET_PER_TENDING: u64 = 1024 * SWEEP_COST;
/// Enough to keep up with the writes.
pub const SWEEP_BUDGET_PER_WRITE: u64 = 2 * SWEEP_COST;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub history_seconds: u64,
    /// The revision at some past times, oldest first.
    marks: VecDeque<(UnixMs, Revision)>,
    /// The next floor, since when.
    condemned: Option<(UnixMs, Revision)>,
    /// A recent time, to know a leap by. 0 while nothing ages.
    followed: UnixMs,
}

impl Retention {
    pub fn of(space: &Space) -> Self {
        let first =
            Self { history_seconds: 3600, marks: VecDeque::new(), condemned: None, followed: 0 };
        space.shelf.load(Slot::Retention).unwrap_or(first)
    }

    fn follow(&mut self, now: UnixMs) {
        let step_ms = now.saturating_sub(self.followed);
        if step_ms > LEAP_MS {
            for (since, _) in self.marks.iter_mut().chain(&mut self.condemned) {
                *since = since.saturating_add(step_ms);
            }
        }
        if step_ms >= FOLLOW_MS {
            self.followed = now;
        }
    }
}

pub fn check_readable(head: &Head, revision: Revision) -> Result<(), Refusal> {
    match head.compacted {
        _ if revision > head.revision => Err(Refusal::FutureRevision),
        Some(compacted) if revision < compacted => Err(Refusal::Compacted(compacted)),
        _ => Ok(()),
    }
}

pub fn compact(space: &mut Space, revision: Revision) -> Result<(), Refusal> {
    check_readable(&space.head, revision)?;
    if space.head.compacted.replace(revision) == Some(revision) {
        return Err(Refusal::Compacted(revision));
    }
    space.shelf.announce_compaction();
    Ok(())
}

/// After a restore, clients have seen revisions that the backup lacks. The next is above all of those,
/// and a watch from any of them is told that it has missed changes.
pub fn skip_revisions(space: &mut Space) {
    // By the time, so that it is also above those of an earlier restore from the same backup.
    let microseconds = space.shelf.transaction.time().saturating_mul(1000);
    let revision = space.head.revision.saturating_add(SKIPPED_REVISIONS_MIN).max(microseconds);
    space.shelf.store(Slot::Gap(space.head.revision + 1), &revision);
    (space.head.revision, space.head.compacted) = (revision, Some(revision));
    space.shelf.announce_compaction();
}

pub fn keep_history(space: &mut Space, history_seconds: u64) {
    let retention = Retention { history_seconds, ..Retention::of(space) };
    space.shelf.store(Slot::Retention, &retention);
}

pub fn tend(space: &mut Space) {
    let (now, before) = (space.shelf.transaction.time(), Retention::of(space));
    let mut retention = before.clone();
    retention.follow(now);
    compact_by_age(space, &mut retention, now);
    if let Some((_, floor)) =
        retention.condemned.take_if(|(since, _)| now.saturating_sub(*since) >= GRACE_MS)
    {
        space.head.floor = floor;
    }
    if retention.condemned.is_none() {
        let next_floor = space.head.compacted.filter(|compacted| *compacted > space.head.floor);
        retention.condemned = next_floor.map(|floor| (now, floor));
    }
    if retention.marks.is_empty() && retention.condemned.is_none() {
        retention.followed = 0;
    }
    if retention != before {
        space.shelf.store(Slot::Retention, &retention);
    }
    sweep(space, SWEEP_BUDGET_PER_TENDING);
}

fn compact_by_age(space: &mut Space, retention: &mut Retention, now: UnixMs) {
    let (marks, history_ms) =
        (&mut retention.marks, retention.history_seconds.saturating_mul(1000));
    // Until the nodes' clocks first agree there is no time.
    if history_ms == 0 || now == 0 {
        return marks.clear();
    }
    let is_due = match marks.back() {
        Some((time, revision)) => {
            *revision < space.head.revision
                && now.saturating_sub(*time) >= history_ms / MARKS_PER_HISTORY
        }
        None => space.head.compacted.unwrap_or(1) < space.head.revision,
    };
    marks.extend(is_due.then_some((now, space.head.revision)));
    while let Some((_, revision)) =
        marks.pop_front_if(|(time, _)| now.saturating_sub(*time) >= history_ms)
    {
        // A client may have compacted further.
        compact(space, revision).ok();
    }
}

/// A change below the floor outdates the one before it, and a deletion itself too.
pub fn sweep(space: &mut Space, mut budget: u64) {
    while budget > 0 && space.head.swept.revision < space.head.floor {
        let position = space.head.swept;
        let Some(change) = space.change(position) else {
            space.head.swept = space.next_revision(position);
            continue;
        };
        let deletion = (!change.version.exists()).then_some(position);
        let mut cost = SWEEP_COST + change.size_bytes();
        for outdated in change.version.previous.into_iter().chain(deletion) {
            let bytes = space.change(outdated).map_or(0, |change| change.size_bytes());
            (space.head.bytes, cost) = (space.head.bytes.saturating_sub(bytes), cost + bytes);
            space.shelf.delete(Slot::Change(outdated));
        }
        if deletion.is_some()
            && deletion == space.index.get(&space.shelf, &change.key).map(|latest| latest.position)
        {
            space.index.remove(&space.shelf, &change.key);
        }
        (space.head.swept, budget) = (position.next_step(), budget.saturating_sub(cost));
    }
}
