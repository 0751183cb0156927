//! Reads a watch's next events from the log of changes.

use troika_operations::ClientOperation;
use troika_operations::kv::{HistoryPosition, KvError, KvOperation, KvWatch, Previous, WatchEvent};
use troika_wire::envelope::Continuation;

use super::Result;
use super::mvcc::{KeyChange, MvccStore};
use crate::ensure;
use crate::storage::Key;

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
    let end = HistoryPosition::end_of(head.revision.min(watch.until));
    let unlogged = mvcc.deletions.iter().find(|it| {
        watch.deletions
            && (position.revision..end.revision).contains(&it.position.revision)
            && it.touches(&mvcc.batch, &watch.keys)
    });
    let unlogged = unlogged.map(|deletion| deletion.next_position);
    let (start, mut events, mut spent) = (position, Vec::new(), 0);
    position = unlogged.unwrap_or(end).max(start);
    for change in mvcc.changes(start) {
        if change.version.position >= position {
            break;
        }
        if spent >= REPLY_BUDGET {
            position = change.version.position;
            break;
        }
        let is_wanted = if change.version.exists() { watch.puts } else { watch.deletions };
        if is_wanted && watch.keys.contains(&change.key) {
            let previous = match watch.with_previous && change.version.position.revision > earliest
            {
                true => previous_of(mvcc, &change),
                false => Previous::None,
            };
            let event =
                WatchEvent { item: change.version.item(change.key, change.value), previous };
            spent += event.size_bytes();
            events.push(event);
        } else {
            spent += SKIP_COST + change.version.bytes as usize / 256;
        }
    }

    let awaits_deletion = unlogged.is_some_and(|unlogged| position >= unlogged);
    let is_current = position.revision > head.revision;
    if awaits_deletion {
        mvcc.batch.depend_on(Key::Deletions);
    } else if is_current {
        mvcc.depend_on_keys(&watch.keys);
    }
    let next = KvOperation::Watch(KvWatch { from: Some(position), is_started: true, ..watch });
    let next = ClientOperation::from(next).into_bytes();
    let continuation = if is_current || awaits_deletion {
        Continuation::WhenWritten
    } else {
        Continuation::AtOnce
    };
    Ok((events, continuation(next)))
}

fn previous_of(mvcc: &MvccStore, change: &KeyChange) -> Previous {
    let start = HistoryPosition::start_of(change.version.position.revision);
    // A revision can change a key twice.
    let direct = change.previous.map(|it| it.position).filter(|position| *position < start);
    match direct.or_else(|| mvcc.key_at(&change.key, start).position) {
        None => Previous::None,
        Some(_) if change.value.len() > PAIRED_VALUE_BYTES_MAX => Previous::Omitted,
        Some(position) => mvcc
            .change(position)
            .map_or(Previous::None, |it| Previous::Included(it.version.item(it.key, it.value))),
    }
}
