//! A node stays encoded. An operation mostly wants one of its entries, and pays for no others.
//!
//! It is its kind and then a list of keys, each with a value or the number of a child.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_wire::codec::{decode, decode_start, encode, encode_into};

const ENTRIES_MAX: usize = 32;
const KEY_BYTES_MAX: usize = 16 * 1024;
/// Each half of a split keeps two, so that long keys cannot make the tree deep.
const SPLIT_ENTRIES_MIN: usize = 4;
const USUAL_ENTRY_BYTES: usize = 128;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Leaf,
    /// A child holds the keys from its own up to the next one's. The first one's means nothing.
    Branch,
}

#[derive(Default)]
pub struct Node {
    pub kind: Kind,
    /// The entries, one after another.
    body: Bytes,
    spans: Vec<Span>,
}

/// Where an entry lies in the body. It begins where the one before it ends.
#[derive(Clone, Copy)]
struct Span {
    key: usize,
    value: usize,
    end: usize,
}

impl Node {
    pub fn branch() -> Self {
        Self { kind: Kind::Branch, ..Self::default() }
    }

    pub fn read<V: DeserializeOwned>(bytes: &Bytes) -> Option<Self> {
        let ((kind, count), body) = decode_start(bytes).ok()?;
        let spans = match kind {
            Kind::Leaf => spans_in::<V>(body, count),
            Kind::Branch => spans_in::<u64>(body, count),
        };
        Some(Self { kind, body: bytes.slice_ref(body), spans: spans? })
    }

    pub fn encoded(&self) -> Bytes {
        [&encode(&(self.kind, self.len())), &self.body[..]].concat().into()
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn key(&self, place: usize) -> Option<Bytes> {
        self.spans.get(place).map(|span| self.body.slice(span.key..span.value))
    }

    pub fn value<T: DeserializeOwned>(&self, place: usize) -> Option<T> {
        self.spans.get(place).and_then(|span| decode(&self.body[span.value..span.end]).ok())
    }

    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        self.spans.binary_search_by(|span| self.body[span.key..span.value].cmp(key))
    }

    /// The place and the number of the child that would hold the key.
    pub fn child_for(&self, key: &[u8]) -> Option<(usize, u64)> {
        let (_, later) = self.spans.split_first().filter(|_| self.kind == Kind::Branch)?;
        let place = later.partition_point(|span| &self.body[span.key..span.value] <= key);
        Some((place, self.value(place)?))
    }

    pub fn insert(&mut self, place: usize, key: &[u8], value: &impl Serialize) {
        self.splice(place..place, Some((key, value)));
    }

    pub fn replace(&mut self, place: usize, key: &[u8], value: &impl Serialize) {
        self.splice(place..place + 1, Some((key, value)));
    }

    pub fn remove(&mut self, place: usize) {
        self.splice(place..place + 1, None::<(_, &())>);
    }

    /// If it is too large, takes off its upper half and returns that with its first key.
    pub fn split(&mut self) -> Option<(Bytes, Self)> {
        let key_bytes: usize = self.spans.iter().map(|span| span.value - span.key).sum();
        let is_too_large = self.len() > ENTRIES_MAX
            || (key_bytes > KEY_BYTES_MAX && self.len() >= SPLIT_ENTRIES_MIN);
        let half = is_too_large.then_some(self.len() / 2)?;
        let (border, cut) = (self.key(half)?, self.start_of(half));
        let spans = self.spans.drain(half..).map(|span| span.moved(cut, 0)).collect();
        Some((border, Self { kind: self.kind, body: self.body.split_off(cut), spans }))
    }

    fn start_of(&self, place: usize) -> usize {
        self.spans[..place].last().map_or(0, |before| before.end)
    }

    fn splice(&mut self, places: Range<usize>, entry: Option<(&[u8], &impl Serialize)>) {
        let (start, end) = (self.start_of(places.start), self.start_of(places.end));
        let mut body = Vec::with_capacity(self.body.len() + USUAL_ENTRY_BYTES);
        body.extend_from_slice(&self.body[..start]);
        let new = entry.map(|(key, value)| {
            encode_into(&key.len(), &mut body);
            let key_start = body.len();
            body.extend_from_slice(key);
            encode_into(value, &mut body);
            Span { key: key_start, value: key_start + key.len(), end: body.len() }
        });
        self.spans[places.end..].iter_mut().for_each(|span| *span = span.moved(end, body.len()));
        self.spans.splice(places, new);
        body.extend_from_slice(&self.body[end..]);
        self.body = body.into();
    }
}

impl Span {
    fn moved(self, from: usize, to: usize) -> Self {
        let [key, value, end] = [self.key, self.value, self.end].map(|offset| offset - from + to);
        Self { key, value, end }
    }
}

fn spans_in<T: DeserializeOwned>(body: &[u8], count: usize) -> Option<Vec<Span>> {
    let (mut spans, mut rest) = (Vec::with_capacity(ENTRIES_MAX + 1), body);
    for _ in 0..count {
        let (key, from_value): (&[u8], _) = decode_start(rest).ok()?;
        rest = decode_start::<T>(from_value).ok()?.1;
        let value = body.len() - from_value.len();
        spans.push(Span { key: value - key.len(), value, end: body.len() - rest.len() });
    }
    rest.is_empty().then_some(spans)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_stored_as_its_kind_and_a_list() {
        let long = Bytes::from(vec![b'm'; 300]);
        let mut node = Node::branch();
        node.insert(0, b"z", &1u64);
        node.insert(0, b"gone", &2u64);
        node.insert(1, &long, &3u64);
        node.replace(1, &long, &u64::MAX);
        node.remove(0);
        let stored = Bytes::from(encode(&(1u8, vec![(long, u64::MAX), ("z".into(), 1)])));
        assert_eq!(node.encoded(), stored);
        assert_eq!(Node::read::<()>(&stored).unwrap().child_for(b"zz"), Some((1, 1)));
        assert!((0..stored.len()).all(|cut| Node::read::<()>(&stored.slice(..cut)).is_none()));
    }
}
