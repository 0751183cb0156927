//! Finds the versions that keys had at a position of the history.

use std::iter::Peekable;

use bytes::Bytes;
use troika_operations::kv::{HistoryPosition, KeySelector, KeyValue};
use troika_store::{Range, Row};
use troika_wire::codec::decode;

use super::mvcc::{KeyVersion, MvccStore};
use crate::storage::{Key, KeySpan, split_replaced};

const LAST_POSITION: HistoryPosition = HistoryPosition { revision: u64::MAX, sub: u32::MAX };

/// A key as it was at some position.
pub struct KeyAt {
    pub key: Bytes,
    /// Whether it was written at or after that position.
    pub has_changed: bool,
    /// The version, if it is still the latest.
    latest: Option<KeyVersion>,
    /// Where the version is in the log, or `None` if the key did not exist.
    pub position: Option<HistoryPosition>,
}

impl KeyAt {
    /// `replaced` is the version that the key's first change from `at` on has replaced.
    fn new(
        mvcc: &MvccStore,
        key: Bytes,
        at: HistoryPosition,
        latest: Option<KeyVersion>,
        replaced: Option<HistoryPosition>,
    ) -> Self {
        let deleted = latest
            .and_then(|it| mvcc.deletion_of(&key, &it))
            .map(|index| mvcc.deletions[index].position);
        let has_changed = replaced.is_some()
            || deleted.or(latest.map(|it| it.position)).is_some_and(|it| it >= at);
        let latest =
            latest.filter(|it| it.position < at && deleted.is_none_or(|deleted| deleted >= at));
        let position = latest.map(|it| it.position).or(replaced.filter(|it| *it < at));
        Self { key, has_changed, latest, position }
    }

    pub fn version(&self, mvcc: &MvccStore) -> Option<KeyVersion> {
        self.latest.or_else(|| Some(mvcc.change(self.position?)?.version))
    }

    pub fn value(&self, mvcc: &MvccStore) -> Option<Bytes> {
        Some(mvcc.change(self.position?)?.value)
    }

    pub fn item(&self, mvcc: &MvccStore, with_value: bool) -> Option<KeyValue> {
        match with_value {
            true => mvcc.change(self.position?).map(|it| it.version.item(it.key, it.value)),
            false => Some(self.version(mvcc)?.item(self.key.clone(), Bytes::new())),
        }
    }
}

impl MvccStore<'_, '_> {
    pub fn key_at(&self, key: &Bytes, at: HistoryPosition) -> KeyAt {
        let latest = self.latest(key);
        let may_be_replaced = at < self.next_position && latest.is_none_or(|it| it.position >= at);
        let later = may_be_replaced
            .then(|| Key::Replaced(key, at).until(Key::Replaced(key, LAST_POSITION)));
        let replaced =
            later.and_then(|later| self.batch.entries(&later, 0).next()).map(|(_, it)| it);
        KeyAt::new(self, key.clone(), at, latest, replaced)
    }
}

/// Iterates over a range. It also yields keys that did not exist at the position, so that each step
/// takes little time.
pub struct Versions<'a, 'batch, 'state> {
    mvcc: &'a MvccStore<'batch, 'state>,
    at: HistoryPosition,
    only_key: Option<Bytes>,
    latest: Option<Peekable<Range<'a>>>,
    replaced: Option<Peekable<Replacements<'a>>>,
}

impl<'a, 'batch, 'state> Versions<'a, 'batch, 'state> {
    pub fn new(
        mvcc: &'a MvccStore<'batch, 'state>,
        keys: &KeySelector,
        at: HistoryPosition,
    ) -> Self {
        if let KeySelector::One(key) = keys {
            return Self { mvcc, at, only_key: Some(key.clone()), latest: None, replaced: None };
        }
        let latest = Some(mvcc.batch.range(&KeySpan::of(keys, |key| Key::Latest(key))).peekable());
        let replaced = (at < mvcc.next_position).then(|| {
            let first_of = |key: &[u8]| Key::Replaced(key, HistoryPosition::default()).encode();
            let span =
                KeySpan { start: first_of(keys.start()), end: keys.end().as_deref().map(first_of) };
            Replacements { rows: mvcc.batch.range(&span), next_row: None, at }.peekable()
        });
        Self { mvcc, at, only_key: None, latest, replaced }
    }
}

impl Iterator for Versions<'_, '_, '_> {
    type Item = KeyAt;

    fn next(&mut self) -> Option<KeyAt> {
        let Some(rows) = &mut self.latest else {
            return Some(self.mvcc.key_at(&self.only_key.take()?, self.at));
        };
        let is_next = |(key, _): &(Bytes, _)| rows.peek().is_none_or(|row| *key <= row.key);
        let (key, row, replaced) = match self.replaced.as_mut().and_then(|it| it.next_if(is_next)) {
            Some((key, replaced)) => (key.clone(), rows.next_if(|row| row.key == key), replaced),
            None => rows.next().map(|row| (row.key.clone(), Some(row), None))?,
        };
        let latest = row.and_then(|row| decode(&row.value()).ok());
        Some(KeyAt::new(self.mvcc, key, self.at, latest, replaced))
    }
}

/// Each key that has replaced versions, with the first that was replaced from `at` on.
struct Replacements<'a> {
    rows: Range<'a>,
    next_row: Option<Row<'a>>,
    at: HistoryPosition,
}

impl Iterator for Replacements<'_> {
    type Item = (Bytes, Option<HistoryPosition>);

    fn next(&mut self) -> Option<Self::Item> {
        let first = self.next_row.take().or_else(|| self.rows.next())?;
        let (key, position) = split_replaced(&first.key);
        let stored = |position| Key::Replaced(&key, position).encode().slice(1..);
        self.next_row = Some(first).filter(|_| position >= self.at).or_else(|| {
            self.rows.seek(&stored(self.at));
            self.rows.next()
        });
        let end = stored(LAST_POSITION);
        let own = self.next_row.take_if(|row| row.key < end).inspect(|_| self.rows.seek(&end));
        Some((key, own.and_then(|row| decode(&row.value()).ok())))
    }
}
