//! An index from a written key to everything that depends on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use troika_wire::envelope::KeyRange;

/// A longer prefix would distinguish few more spans, and each length in use costs a lookup.
const PREFIX_BYTES_MAX: usize = 128;

pub struct Dependents<Id> {
    by_key: HashMap<Bytes, BTreeSet<Id>>,
    /// Every key in a span begins with the common prefix of the span's ends. Spans are indexed by
    /// the length of that prefix, and then by the prefix.
    by_prefix: BTreeMap<usize, HashMap<Bytes, Spans<Id>>>,
}

type Spans<Id> = BTreeSet<(Bytes, Bytes, Id)>;

impl<Id> Default for Dependents<Id> {
    fn default() -> Self {
        Self { by_key: HashMap::new(), by_prefix: BTreeMap::new() }
    }
}

impl<Id: Copy + Ord> Dependents<Id> {
    pub fn add(&mut self, id: Id, ranges: &[KeyRange]) {
        for range in ranges.iter().cloned() {
            match range {
                KeyRange::Key(key) => self.by_key.entry(key).or_default().insert(id),
                KeyRange::Span { start, end } => {
                    let prefix = common_prefix(&start, &end);
                    let prefixes = self.by_prefix.entry(prefix.len()).or_default();
                    prefixes.entry(prefix).or_default().insert((start, end, id))
                }
            };
        }
    }

    pub fn remove(&mut self, id: Id, ranges: &[KeyRange]) {
        for range in ranges {
            match range {
                KeyRange::Key(key) => remove_member(&mut self.by_key, key, &id),
                KeyRange::Span { start, end } => {
                    let prefix = common_prefix(start, end);
                    let Some(prefixes) = self.by_prefix.get_mut(&prefix.len()) else { continue };
                    remove_member(prefixes, &prefix, &(start.clone(), end.clone(), id));
                    if prefixes.is_empty() {
                        self.by_prefix.remove(&prefix.len());
                    }
                }
            }
        }
    }

    /// The result may contain duplicates.
    pub fn find(&self, key: &Bytes) -> Vec<Id> {
        let prefixes = self.by_prefix.range(..=key.len());
        let spans = prefixes.filter_map(|(length, prefixes)| prefixes.get(&key[..*length]));
        let begun = spans.flat_map(|spans| spans.iter().take_while(|(start, ..)| start <= key));
        let around = begun.filter(|(_, end, _)| key < end).map(|(.., id)| id);
        self.by_key.get(key).into_iter().flatten().chain(around).copied().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty() && self.by_prefix.is_empty()
    }
}

fn common_prefix(start: &Bytes, end: &Bytes) -> Bytes {
    let shared = start.iter().zip(end).take(PREFIX_BYTES_MAX).take_while(|(a, b)| a == b);
    start.slice(..shared.count())
}

fn remove_member<T: Ord>(sets: &mut HashMap<Bytes, BTreeSet<T>>, name: &Bytes, member: &T) {
    if sets.get_mut(name).is_some_and(|set| set.remove(member) && set.is_empty()) {
        sets.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_just_the_ranges_that_hold_a_key_and_leaves_nothing_behind() {
        let keys = ["", "a", "a/", "a/1", "a/2", "a0", "ab", "b", "b/1", "c"].map(Bytes::from);
        let mut ranges: Vec<_> = keys.iter().cloned().map(KeyRange::Key).collect();
        for start in &keys {
            let span = |end: &Bytes| KeyRange::Span { start: start.clone(), end: end.clone() };
            ranges.extend(keys.iter().map(span));
        }
        let mut dependents = Dependents::default();
        ranges.chunks(1).enumerate().for_each(|(id, range)| dependents.add(id, range));
        for key in &keys {
            let mut found = dependents.find(key);
            found.sort_unstable();
            assert_eq!(
                found,
                Vec::from_iter((0..ranges.len()).filter(|id| ranges[*id].contains(key)))
            );
        }
        ranges.chunks(1).enumerate().for_each(|(id, range)| dependents.remove(id, range));
        assert!(dependents.is_empty());
    }
}
