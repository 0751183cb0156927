//! Reads a watch's next events from the log of changes.

use troika_operations::ClientOperation;
use troika_operations::kv::{HistoryPosition, KvError, KvOperation, KvWatch, Previous, WatchEvent};
use troika_wire::envelope::Continuation;

use super::Result;
use super::mvcc::{KeyChange, MvccStore};
use crate::ensure;

/// Small, because each watcher may hold a reply for a client that does not read.
const REPLY_BUDGET: usize = 32 * 1024;
const SKIP_COST: usize = 16;
/// For a longer value the previous one is left out, as both could make the reply too long.
const PAIRED_VALUE_BYTES_MAX: usize = 64 * 1024;

pub fn poll(mvcc: &mut MvccStore, watch: KvWatch) -> Result<(Vec<WatchEvent>, Continuation)> {
    let (head, mut position) = (mvcc.head, watch.from.unwrap_or(mvcc.next_position));
    let compacted = head.compacted.unwrap_or(0);
    let earliest = if watch.is_started { head.oldest_revision } else { compacted };
    ensure(position.revision >= earliest, KvError::Compacted(compacted))?;
    let (mut events, mut spent) = (Vec::new(), 0);
    while position.revision <= head.revision.min(watch.until) {
        let Some(change) = mvcc.change(position) else {
            position = mvcc.next_revision(position);
            continue;
        };
        if spent >= REPLY_BUDGET {
            break;
        }
        let is_wanted = if change.version.exists() { watch.puts } else { watch.deletions };
        if is_wanted && watch.keys.contains(&change.key) {
            let previous = match watch.with_previous && position.revision > earliest {
                true => previous_of(mvcc, &change),
                false => Previous::None,
            };
            let event =
                WatchEvent { item: change.version.item(change.key, change.value), previous };
            spent += event.size_bytes();
            events.push(event);
        } else {
            spent += SKIP_COST + change.size_bytes() as usize / 256;
        }
        position = position.next_change();
    }

    let is_current = position.revision > head.revision;
    if is_current {
        mvcc.batch.depend_on_entries(&watch.keys);
    }
    let next = KvOperation::Watch(KvWatch { from: Some(position), is_started: true, ..watch });
    let next = ClientOperation::from(next).into_bytes();
    let continuation = if is_current { Continuation::WhenWritten } else { Continuation::AtOnce };
    Ok((events, continuation(next)))
}

fn previous_of(mvcc: &MvccStore, change: &KeyChange) -> Previous {
    let start = HistoryPosition::start_of(change.version.position.revision);
    match mvcc.version_at(change.version, start) {
        None => Previous::None,
        Some(_) if change.value.len() > PAIRED_VALUE_BYTES_MAX => Previous::Omitted,
        Some(version) => Previous::Included(version.item(change.key.clone(), mvcc.value(&version))),
    }
}
