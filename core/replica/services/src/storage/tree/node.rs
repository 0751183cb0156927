//! A B+ tree node. It stays encoded, because an operation usually needs only one of its entries.
//!
//! The encoding is the node's kind and then a list of keys, each with a value or a child's id.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use troika_wire::codec::{decode, decode_prefix, encode, encode_into};

const ENTRIES_MAX: usize = 32;
const KEY_BYTES_MAX: usize = 16 * 1024;
/// Each half of a split keeps two entries, so that long keys cannot make the tree deep.
const SPLIT_ENTRIES_MIN: usize = 4;
const USUAL_ENTRY_BYTES: usize = 128;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeKind {
    #[default]
    Leaf,
    /// A child holds the keys from its own key up to the next child's. The first child's key is
    /// ignored.
    Branch,
}

#[derive(Default)]
pub struct BTreeNode {
    pub kind: NodeKind,
    /// The entries, one after another.
    body: Bytes,
    spans: Vec<Span>,
}

/// An entry's offsets in the body. An entry begins where the previous one ends.
#[derive(Clone, Copy)]
struct Span {
    key: usize,
    value: usize,
    end: usize,
}

impl BTreeNode {
    pub fn branch() -> Self {
        Self { kind: NodeKind::Branch, ..Self::default() }
    }

    pub fn read<V: DeserializeOwned>(bytes: &Bytes) -> Option<Self> {
        let ((kind, count), body) = decode_prefix(bytes).ok()?;
        let spans = match kind {
            NodeKind::Leaf => spans_in::<V>(body, count),
            NodeKind::Branch => spans_in::<u64>(body, count),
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

    pub fn key(&self, index: usize) -> Option<Bytes> {
        self.spans.get(index).map(|span| self.body.slice(span.key..span.value))
    }

    pub fn value<T: DeserializeOwned>(&self, index: usize) -> Option<T> {
        self.spans.get(index).and_then(|span| decode(&self.body[span.value..span.end]).ok())
    }

    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        self.spans.binary_search_by(|span| self.body[span.key..span.value].cmp(key))
    }

    /// The index and the id of the child that would hold the key.
    pub fn child_for(&self, key: &[u8]) -> Option<(usize, u64)> {
        let (_, later) = self.spans.split_first().filter(|_| self.kind == NodeKind::Branch)?;
        let index = later.partition_point(|span| &self.body[span.key..span.value] <= key);
        Some((index, self.value(index)?))
    }

    pub fn insert(&mut self, index: usize, key: &[u8], value: &impl Serialize) {
        self.splice(index..index, Some((key, value)));
    }

    pub fn replace(&mut self, index: usize, key: &[u8], value: &impl Serialize) {
        self.splice(index..index + 1, Some((key, value)));
    }

    pub fn remove(&mut self, index: usize) {
        self.splice(index..index + 1, None::<(_, &())>);
    }

    /// If the node is too large, splits off its upper half and returns that with its first key.
    pub fn split(&mut self) -> Option<(Bytes, Self)> {
        let key_bytes: usize = self.spans.iter().map(|span| span.value - span.key).sum();
        let is_too_large = self.len() > ENTRIES_MAX
            || (key_bytes > KEY_BYTES_MAX && self.len() >= SPLIT_ENTRIES_MIN);
        let half = is_too_large.then_some(self.len() / 2)?;
        let (separator, cut) = (self.key(half)?, self.start_of(half));
        let spans = self.spans.drain(half..).map(|span| span.moved(cut, 0)).collect();
        Some((separator, Self { kind: self.kind, body: self.body.split_off(cut), spans }))
    }

    fn start_of(&self, index: usize) -> usize {
        self.spans[..index].last().map_or(0, |before| before.end)
    }

    fn splice(&mut self, indexes: Range<usize>, entry: Option<(&[u8], &impl Serialize)>) {
        let (start, end) = (self.start_of(indexes.start), self.start_of(indexes.end));
        let mut body = Vec::with_capacity(self.body.len() + USUAL_ENTRY_BYTES);
        body.extend_from_slice(&self.body[..start]);
        let new = entry.map(|(key, value)| {
            encode_into(&key.len(), &mut body);
            let key_start = body.len();
            body.extend_from_slice(key);
            encode_into(value, &mut body);
            Span { key: key_start, value: key_start + key.len(), end: body.len() }
        });
        self.spans[indexes.end..].iter_mut().for_each(|span| *span = span.moved(end, body.len()));
        self.spans.splice(indexes, new);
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
        let (key, from_value): (&[u8], _) = decode_prefix(rest).ok()?;
        rest = decode_prefix::<T>(from_value).ok()?.1;
        let value = body.len() - from_value.len();
        spans.push(Span { key: value - key.len(), value, end: body.len() - rest.len() });
    }
    rest.is_empty().then_some(spans)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_encoded_as_its_kind_and_a_list() {
        let long = Bytes::from(vec![b'm'; 300]);
        let mut node = BTreeNode::branch();
        node.insert(0, b"z", &1u64);
        node.insert(0, b"gone", &2u64);
        node.insert(1, &long, &3u64);
        node.replace(1, &long, &u64::MAX);
        node.remove(0);
        let stored = Bytes::from(encode(&(1u8, vec![(long, u64::MAX), ("z".into(), 1)])));
        assert_eq!(node.encoded(), stored);
        assert_eq!(BTreeNode::read::<()>(&stored).unwrap().child_for(b"zz"), Some((1, 1)));
        assert!((0..stored.len()).all(|cut| BTreeNode::read::<()>(&stored.slice(..cut)).is_none()));
    }
}
