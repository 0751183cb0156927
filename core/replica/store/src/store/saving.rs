//! Writes new blocks to the database, and saves a state.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::codec::encode;

use super::scrub::ScrubPosition;
use super::{Blocks, Store, lock};
use crate::block::{BlockId, Node};
use crate::snapshot::Manifest;
use crate::{Commit, Lifetime, Snapshot, StoreError};

/// Bounds the memory and the time of one commit.
const COMMIT_BYTES: usize = 8 * 1024 * 1024;

/// The store's root record. Committing it completes a save.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub manifest: Bytes,
    /// What the caller saved with the state: its certified checkpoint.
    pub label: Bytes,
    pub scrubbed: ScrubPosition,
}

/// Locked by the one thread that may change the database.
#[derive(Default)]
pub struct Writer {
    /// Keeps the saved state's runs in use.
    pub saved: Arc<Manifest>,
    pub scrubbed: ScrubPosition,
}

impl Store {
    /// Drops the new blocks that merges have replaced, and writes the others if that frees too little.
    pub fn free_unwritten(&self) -> Result<(), StoreError> {
        let kept_bytes = {
            let (_writer, mut blocks) = (lock(&self.0.writer), lock(&self.0.blocks));
            blocks.drop_unused();
            blocks.unwritten_bytes
        };
        let is_enough = kept_bytes <= self.0.thresholds.unwritten_bytes / 4 * 3;
        if is_enough { Ok(()) } else { self.write_blocks() }
    }

    /// Writes the new blocks that are in use.
    pub fn write_blocks(&self) -> Result<(), StoreError> {
        let _writer = lock(&self.0.writer);
        self.write(None)?;
        self.collect_after_write(false)
    }

    /// Makes this the state that the store opens with.
    pub fn save(&self, state: &Snapshot, label: Bytes) -> Result<(), StoreError> {
        let mut writer = lock(&self.0.writer);
        let (manifest, scrubbed) = (state.encoded.clone(), writer.scrubbed.clone());
        self.write(Some(&encode(&Head { manifest, label, scrubbed })))?;
        writer.saved = state.manifest.clone();
        *lock(&self.0.salvage) = None;
        self.collect_after_write(true)
    }

    fn write(&self, head: Option<&[u8]>) -> Result<(), StoreError> {
        let new = lock(&self.0.blocks).begin_write();
        let mut rest = &new[..];
        loop {
            let mut bytes = 0;
            let has_room = |(_, block, _): &&(BlockId, Bytes, Lifetime)| {
                bytes += block.len();
                bytes - block.len() < COMMIT_BYTES
            };
            let part;
            (part, rest) = rest.split_at(rest.iter().take_while(has_room).count());
            let written = Vec::from_iter(
                part.iter().map(|(id, bytes, lifetime)| (id.row(), bytes.clone(), *lifetime)),
            );
            let head = head.filter(|_| rest.is_empty());
            if head.is_some() || !written.is_empty() {
                let commit = Commit { written: &written, head, ..Commit::default() };
                self.with_database(|database| database.commit(commit))?;
            }
            lock(&self.0.collector).on_written(&written);
            for (id, bytes, _) in part {
                let mut blocks = lock(&self.0.blocks);
                if blocks.unwritten.get(id).is_some_and(|it| it.is_being_written) {
                    blocks.remove_unwritten(id);
                }
                blocks.cache(*id, bytes.clone(), self.0.thresholds.cache_bytes);
            }
            if rest.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Blocks {
    /// Most runs are merged away before they are written.
    fn drop_unused(&mut self) {
        let mut unvisited = Vec::from_iter(self.runs_in_use().into_iter().map(|(root, _)| root));
        let mut used = BTreeSet::new();
        // What a written node refers to is written too, or else required.
        while let Some(reference) = unvisited.pop() {
            if let Some(unwritten) = self.unwritten.get(&reference.id)
                && used.insert(reference.id)
                && reference.has_references
            {
                unvisited.extend(Node::parse(unwritten.bytes.clone()).references());
            }
        }
        let unused = self.unwritten.iter().filter(|(id, it)| !it.is_required && !used.contains(id));
        for id in Vec::from_iter(unused.map(|(id, _)| *id)) {
            self.remove_unwritten(&id);
        }
    }

    fn begin_write(&mut self) -> Vec<(BlockId, Bytes, Lifetime)> {
        self.drop_unused();
        self.unwritten.values_mut().for_each(|unwritten| unwritten.is_being_written = true);
        self.unwritten.iter().map(|(id, it)| (*id, it.bytes.clone(), it.lifetime)).collect()
    }
}
