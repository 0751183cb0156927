//! A state without memtables. It is only its manifest, which names the root of each run.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use troika_wire::codec::{decode, encode};
use troika_wire::{Digest, Hasher};

use crate::block::BlockId;
use crate::run::Run;
use crate::tree::Tree;
use crate::{Keyspace, State, Store};

/// Set in the first byte of every state digest. In format 1 it never was.
const FORMAT_BIT: u8 = 0x80;

pub type Trees = BTreeMap<Keyspace, Tree>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Blocks are numbered as they are built, and this is the highest number so far.
    pub last_serial: u64,
    pub trees: Trees,
    /// Earlier contents that are kept for backups in progress, each under a number of its own.
    pub retained: BTreeMap<u8, Trees>,
}

impl Manifest {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        let all = [&self.trees].into_iter().chain(self.retained.values());
        all.flat_map(Trees::values).flat_map(|tree| &tree.runs)
    }

    /// Without what only retained contents use.
    pub fn run_bytes(&self) -> u64 {
        self.trees.values().flat_map(|tree| &tree.runs).map(|run| run.totals.bytes).sum()
    }
}

/// Whether this is the digest of a state that release 0.1.0 stored.
pub fn is_of_format_1(digest: Digest) -> bool {
    digest.0[0] & FORMAT_BIT == 0 && digest != Digest::default()
}

/// A clone costs a few words. The store keeps its blocks until all clones are dropped.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) encoded: Bytes,
    digest: Digest,
    store: Store,
}

impl Snapshot {
    pub(crate) fn new(manifest: Manifest, store: Store) -> Self {
        let encoded = Bytes::from(encode(&manifest));
        let digest =
            if manifest.last_serial == 0 { Digest::default() } else { digest_of(&encoded) };
        Self { manifest: Arc::new(manifest), encoded, digest, store }
    }

    pub(crate) fn decode(encoded: &[u8], store: &Store) -> Option<Self> {
        let manifest: Manifest = decode(encoded).ok()?;
        manifest.runs().for_each(|run| store.publish(Vec::new(), crate::Lifetime::Long, run));
        Some(Self::new(manifest, store.clone()))
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn to_state(&self) -> State {
        State::new(Manifest::clone(&self.manifest), self.store.clone())
    }

    /// For a peer's state transfer: the manifest, or any block that the store has.
    pub fn block(&self, id: &BlockId) -> Option<Bytes> {
        match *id == manifest_id(self.digest) {
            true => Some(self.encoded.clone()),
            false => self.store.find(id),
        }
    }
}

pub fn manifest_id(state: Digest) -> BlockId {
    BlockId { serial: 0, hash: state }
}

pub fn digest_of(encoded_manifest: &[u8]) -> Digest {
    let mut digest = Hasher::new("manifest").with(encoded_manifest).finish();
    digest.0[0] |= FORMAT_BIT;
    digest
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.digest.fmt(formatter)
    }
}
