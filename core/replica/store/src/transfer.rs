//! State transfer: descends from a trusted digest, and fetches the blocks that the store lacks.
//!
//! Each block is verified on arrival and goes to the database, so a transfer takes little memory
//! and resumes after a crash.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use troika_wire::Digest;
use troika_wire::health::TransferProgress;

use crate::block::{BlockId, Node, Reference};
use crate::run::Run;
use crate::snapshot::{Manifest, digest_of, manifest_id};
use crate::store::{Caching, CollectionPause};
use crate::{Snapshot, Store};

const WANTED_MAX: usize = 2048;
/// Bounds one step, which runs on the execution thread. Reading a block counts as several.
const CHECKS_PER_STEP: usize = 8192;
const CHECKS_PER_READ: usize = 16;

pub struct StateTransfer {
    /// Keeps `complete` true.
    from: Snapshot,
    /// The index nodes of `from`, below which nothing is missing.
    complete: HashSet<BlockId>,
    target: Digest,
    manifest: Option<Snapshot>,
    unchecked: Vec<Reference>,
    wanted: BTreeMap<BlockId, Reference>,
    done_bytes: u64,
    _pause: CollectionPause,
}

impl StateTransfer {
    pub fn new(from: Snapshot, target: Digest) -> Self {
        let (_pause, complete) = (CollectionPause::new(from.store()), index_nodes(&from));
        let (manifest, unchecked, wanted, done_bytes) = Default::default();
        let mut transfer =
            Self { from, complete, target, manifest, unchecked, wanted, done_bytes, _pause };
        transfer.set_target(target);
        transfer
    }

    /// Changes the target, and keeps what has arrived.
    pub fn set_target(&mut self, target: Digest) {
        (self.target, self.unchecked, self.wanted, self.done_bytes) =
            (target, Vec::new(), BTreeMap::new(), 0);
        let empty = Snapshot::new(Manifest::default(), self.store().clone());
        self.manifest = [&self.from, &empty].into_iter().find(|it| it.digest() == target).cloned();
        if self.manifest.is_none() {
            let id = manifest_id(target);
            self.wanted
                .insert(id, Reference { id, own_bytes: 0, total_bytes: 0, has_references: true });
        }
    }

    /// The missing blocks that are known so far, each with its size or 0.
    pub fn wanted(&self) -> impl Iterator<Item = (BlockId, usize)> {
        self.wanted.values().map(|wanted| (wanted.id, wanted.own_bytes as usize))
    }

    pub fn wants(&self, id: &BlockId) -> bool {
        self.wanted.contains_key(id)
    }

    /// Returns whether the block was wanted and valid, and there was room for it.
    pub fn accept(&mut self, id: BlockId, bytes: Bytes) -> bool {
        let Some(&reference) = self.wanted.get(&id).filter(|_| !self.store().is_full()) else {
            return false;
        };
        if self.manifest.is_none() {
            let valid = Some(bytes).filter(|bytes| digest_of(bytes) == self.target);
            self.manifest = valid.and_then(|bytes| Snapshot::decode(&bytes, self.from.store()));
            let Some(target) = &self.manifest else { return false };
            self.unchecked = target.manifest.runs().map(Run::reference).collect();
        } else if !self.add(reference, bytes) {
            return false;
        }
        self.wanted.remove(&id).is_some()
    }

    /// Whether [`Self::step`] has work that it may do now.
    pub fn can_step(&self) -> bool {
        !self.unchecked.is_empty() && self.wanted.len() < WANTED_MAX && !self.store().is_congested()
    }

    /// Finds out which further blocks are missing.
    pub fn step(&mut self) {
        let mut checks = 0;
        while checks < CHECKS_PER_STEP
            && self.can_step()
            && let Some(reference @ Reference { id, .. }) = self.unchecked.pop()
        {
            checks += 1;
            if self.complete.contains(&id) || self.wants(&id) {
                self.done_bytes += reference.total_bytes;
            } else if !self.store().require(&id) {
                let salvaged = self.store().salvage(&id).inspect(|_| checks += CHECKS_PER_READ);
                if !salvaged.is_some_and(|bytes| self.add(reference, bytes)) {
                    self.wanted.insert(id, reference);
                }
            } else if reference.has_references {
                checks += CHECKS_PER_READ;
                self.descend(reference, self.store().load(&id, Caching::Bypass));
            } else {
                self.done_bytes += reference.total_bytes;
            }
        }
    }

    pub fn progress(&self) -> Option<TransferProgress> {
        let total_bytes = self.manifest.as_ref()?.manifest.runs().map(|run| run.totals.bytes).sum();
        Some(TransferProgress { done_bytes: self.done_bytes.min(total_bytes), total_bytes })
    }

    pub fn finished(&self) -> Option<Snapshot> {
        let target =
            self.manifest.clone().filter(|_| self.wanted.is_empty() && self.unchecked.is_empty());
        target.inspect(|target| self.store().set_live_bytes(target.manifest.run_bytes()))
    }

    pub fn store(&self) -> &Store {
        self.from.store()
    }

    /// Returns whether the block is valid.
    fn add(&mut self, reference: Reference, bytes: Bytes) -> bool {
        let is_valid = reference.id.matches(&bytes);
        if is_valid {
            self.store().add_fetched(reference.id, bytes.clone());
            self.descend(reference, bytes);
        }
        is_valid
    }

    fn descend(&mut self, reference: Reference, bytes: Bytes) {
        let node = if reference.has_references { Node::parse(bytes) } else { Node::default() };
        let below: u64 = node.references().map(|below| below.total_bytes).sum();
        self.done_bytes += reference.total_bytes.saturating_sub(below);
        self.unchecked.extend(node.references().rev());
    }
}

/// It reads only the nodes above the lowest index nodes, which are few.
fn index_nodes(state: &Snapshot) -> HashSet<BlockId> {
    let mut found: HashSet<_> = state.manifest.runs().map(|run| run.id).collect();
    let mut unvisited =
        Vec::from_iter(state.manifest.runs().map(|run| run.root(state.store()).clone()));
    while let Some(node) = unvisited.pop() {
        for Reference { id, .. } in node.references().filter(|_| node.height > 1) {
            if found.insert(id) && node.height > 2 {
                unvisited.push(Node::parse(state.store().load(&id, Caching::Bypass)));
            }
        }
    }
    found
}
