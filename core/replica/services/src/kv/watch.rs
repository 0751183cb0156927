//! The next events of a watch, from the log of changes.

use troika_operations::kv::{Event, Operation, Position, Previous, Refusal, Watch};
use troika_operations::site;
use troika_wire::codec::encode;
use troika_wire::envelope::Continuation;

use super::space::{Change, Space};

/// Small, because each watcher may hold a reply for a client that does not read.
const REPLY_BUDGET: usize = 32 * 1024;
const SKIP_COST: usize = 16;
/// Beside a longer value, the previous one could make the reply too long.
const PAIRED_VALUE_BYTES_MAX: usize = 64 * 1024;

pub fn next_events(space: &mut Space, watch: Watch) -> Result<(Vec<Event>, Continuation), Refusal> {
    let (head, mut position) = (space.head, watch.from.unwrap_or(space.now));
    let compacted = head.compacted.unwrap_or(0);
    let earliest = if watch.is_under_way { head.floor } else { compacted };
    if position.revision < earliest {
        return Err(Refusal::Compacted(compacted));
    }
    let (mut events, mut spent) = (Vec::new(), 0);
    while position.revision <= head.revision.min(watch.until) {
        let Some(change) = space.change(position) else {
            position = space.next_revision(position);
            continue;
        };
        if spent >= REPLY_BUDGET {
            break;
        }
        let is_wanted = if change.version.exists() { watch.puts } else { watch.deletions };
        if is_wanted && watch.keys.contains(&change.key) {
            let previous = match watch.with_previous && position.revision > earliest {
                true => previous_of(space, &change),
                false => Previous::None,
            };
            let event = Event { item: change.version.item(change.key, change.value), previous };
            spent += event.size_bytes();
            events.push(event);
        } else {
            spent += SKIP_COST + change.size_bytes() as usize / 256;
        }
        position = position.next_step();
    }

    let is_current = position.revision > head.revision;
    if is_current {
        space.shelf.depend_on(&watch.keys);
    }
    let next = Operation::Watch(Watch { from: Some(position), is_under_way: true, ..watch });
    let next = encode(&site::Operation::from(next)).into();
    Ok((
        events,
        if is_current { Continuation::WhenWritten(next) } else { Continuation::AtOnce(next) },
    ))
}

fn previous_of(space: &Space, change: &Change) -> Previous {
    match space.version_at(change.version, Position::start_of(change.version.position.revision)) {
        None => Previous::None,
        Some(_) if change.value.len() > PAIRED_VALUE_BYTES_MAX => Previous::LeftOut,
        Some(version) => Previous::Here(version.item(change.key.clone(), space.value(&version))),
    }
}
