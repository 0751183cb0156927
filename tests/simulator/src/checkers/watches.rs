//! Checks watches and range reads by replaying writes in revision order. Each watcher must have
//! received exactly the resulting events, and each read must match the state at its revision.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use troika_operations::kv::{KeySelector, KeyValue, Revision};

use super::Violation;

/// Puts a unique value at one key, and then may delete another key.
pub struct KeyWrite {
    pub put: Bytes,
    pub delete: Option<Bytes>,
    pub acknowledged_at: Option<Revision>,
}

pub struct KeyRead {
    pub keys: KeySelector,
    /// The highest revision that any client had received when the read began.
    pub earliest: Revision,
    pub revision: Revision,
    pub items: Vec<KeyValue>,
}

#[derive(Default)]
pub struct KeyHistory {
    /// Indexed by the written value.
    pub writes: BTreeMap<Bytes, KeyWrite>,
    pub reads: Vec<KeyRead>,
    /// Each watcher's range and its responses in order. The first watcher covers all keys.
    pub watchers: Vec<(KeySelector, Vec<Vec<KeyValue>>)>,
}

pub fn check_watches(history: &KeyHistory, through: Revision) -> Result<(), Violation> {
    let wrong = |detail: String| Err(Violation::new("watches", detail));
    let all = history.watchers.iter().take(1).flat_map(|(_, received)| received.iter().flatten());
    let (mut state, mut events) = (BTreeMap::<Bytes, KeyValue>::new(), Vec::new());
    let (mut states, mut ran) = (BTreeMap::from([(1, state.clone())]), BTreeMap::new());
    for (modified, KeyValue { value, .. }) in (2..).zip(all.filter(|item| !item.is_deletion())) {
        let write = history.writes.get(value).filter(|_| ran.insert(value, modified).is_none());
        let Some(KeyWrite { put, delete, .. }) = write else {
            return wrong(format!("{value:?} was never written, or was delivered twice"));
        };
        let (created, version) =
            state.get(put).map_or((modified, 1), |old| (old.created, old.version + 1));
        let item = KeyValue {
            key: put.clone(),
            value: value.clone(),
            created,
            modified,
            version,
            lease: 0,
        };
        state.insert(put.clone(), item.clone());
        events.push(item);
        let deleted = delete.as_ref().and_then(|key| state.remove(key));
        events.extend(deleted.map(|old| KeyValue {
            key: old.key,
            modified,
            ..KeyValue::default()
        }));
        states.insert(modified, state.clone());
    }

    for (value, KeyWrite { acknowledged_at, .. }) in &history.writes {
        if acknowledged_at.is_some_and(|at| at <= through && ran.get(value) != Some(&at)) {
            return wrong(format!(
                "{value:?} was acknowledged at {acknowledged_at:?}, but has no event at that revision"
            ));
        }
    }
    for (keys, responses) in &history.watchers {
        let is_due = |item: &&KeyValue| item.modified <= through;
        let expected = events.iter().filter(|event| keys.contains(&event.key));
        let revisions = |response: &Vec<KeyValue>| {
            BTreeSet::from_iter(response.iter().map(|item| item.modified))
        };
        let revisions: Vec<_> = responses.iter().flat_map(revisions).collect();
        if !expected.filter(is_due).eq(responses.iter().flatten().filter(is_due))
            || !revisions.is_sorted_by(|a, b| a < b)
        {
            return wrong(format!("the watcher of {keys:?} received the revisions {revisions:?}"));
        }
    }
    for KeyRead { keys, earliest, revision, items } in
        history.reads.iter().filter(|read| read.revision <= through)
    {
        let held = states
            .get(revision)
            .map(|state| state.values().filter(|item| keys.contains(&item.key)));
        if revision < earliest || !held.is_some_and(|held| held.eq(items)) {
            let detail = format!("a read after revision {earliest} gave {items:?} at {revision}");
            return Err(Violation::new("linearizability", detail));
        }
    }
    Ok(())
}
