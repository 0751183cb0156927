//! Copies one trie into the store. Every node visits its rows in the same order, wherever they come
//! from, and so builds the same blocks.

use bytes::Bytes;
use troika_execution::{SystemState, Transaction};
use troika_store::{State, StoreError};
use troika_wire::Digest;

use crate::database::{FANOUT, Format1Database, TrieNode};

const ROWS_PER_STEP: usize = 4096;
const ROWS_PER_BATCH: u64 = 64;

pub struct Import {
    pub state: State,
    /// The next row is the last.
    unvisited: Vec<(Digest, Option<TrieNode>)>,
    pub leaves: u64,
}

pub enum ImportStatus {
    Working,
    Missing(Vec<Digest>),
    Done,
}

impl Import {
    pub fn new(state: State, root: Digest) -> Self {
        let unvisited = Vec::from_iter((root != Digest::default()).then_some((root, None)));
        Self { state, unvisited, leaves: 0 }
    }

    /// Returns whether the row was missing.
    pub fn accept(&mut self, row: &[u8]) -> bool {
        let Some((digest, node)) = TrieNode::parse(row) else { return false };
        let missing =
            self.unvisited.iter_mut().find(|(wanted, node)| *wanted == digest && node.is_none());
        missing.map(|(_, slot)| *slot = Some(node)).is_some()
    }

    pub fn step(&mut self, own: Option<&Format1Database>) -> Result<ImportStatus, StoreError> {
        let read = |digest: &Digest| {
            let parsed = TrieNode::parse(&own?.row(digest)?);
            parsed.filter(|(actual, _)| actual == digest).map(|(_, node)| node)
        };
        for _ in 0..ROWS_PER_STEP {
            let Some((digest, node)) = self.unvisited.pop() else { return self.finish() };
            match node.or_else(|| read(&digest)) {
                Some(TrieNode::Leaf(key, value)) => self.add(key, value)?,
                Some(TrieNode::Branch(children)) => {
                    // A child with the digest of an empty subtree is none, whatever a peer says.
                    let digests = children.iter().rev().flatten().map(|(digest, _)| *digest);
                    self.unvisited
                        .extend(digests.filter(|it| *it != Digest::default()).map(|it| (it, None)));
                }
                None => {
                    self.unvisited.push((digest, None));
                    let next = self.unvisited.iter().rev().take(FANOUT);
                    let missing =
                        next.filter(|(digest, node)| node.is_none() && read(digest).is_none());
                    return Ok(ImportStatus::Missing(missing.map(|(digest, _)| *digest).collect()));
                }
            }
        }
        Ok(ImportStatus::Working)
    }

    fn add(&mut self, mut key: Bytes, value: Bytes) -> Result<(), StoreError> {
        match key.split_to(1)[0] {
            table @ 1..=4 => troika_execution::import_format_1(&mut self.state, table, key, value),
            0 | 5 | 6 => {
                self.with_transaction(|it| troika_services::import_format_1(it, &key, value))
            }
            // The rest belong to backups that were in progress.
            _ => {}
        }
        self.leaves += 1;
        if self.leaves.is_multiple_of(ROWS_PER_BATCH) { self.end_batch() } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<ImportStatus, StoreError> {
        let is_done = self.with_transaction(troika_services::finish_format_1);
        self.end_batch().map(|()| if is_done { ImportStatus::Done } else { ImportStatus::Working })
    }

    fn with_transaction<T>(&mut self, act: impl FnOnce(&mut Transaction) -> T) -> T {
        act(&mut Transaction::new(&mut self.state, &mut SystemState::default(), 0, 0))
    }

    fn end_batch(&mut self) -> Result<(), StoreError> {
        self.state.end_batch(false);
        let store = self.state.store();
        if store.has_much_unwritten() { store.write_blocks() } else { Ok(()) }
    }
}
