//! Holds the blocks of all states: in memory until they are written, and then in a [`Database`].
//!
//! Execution reads and makes blocks. Another thread may write, collect and scrub them meanwhile.

mod garbage;
mod saving;
mod scrub;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use bytes::Bytes;
use hashlink::LruCache;
use troika_wire::codec::decode;

pub(crate) use self::garbage::CollectionPause;
use self::garbage::Collector;
use self::saving::{Head, Writer};
use crate::block::{BlockId, Node, Reference, RowId};
use crate::run::Run;
use crate::snapshot::Manifest;
use crate::{Database, Lifetime, Snapshot, StoreError, Thresholds};

/// An upload's chunks would push everything else out of the cache.
const CACHED_BLOCK_BYTES_MAX: usize = 160 * 1024;
/// The memory that a block takes besides its bytes.
const BLOCK_OVERHEAD_BYTES: usize = 128;
/// No state makes this many blocks, and counting on from here cannot overflow.
const SERIAL_MAX: u64 = 1 << 40;

/// Reads the rows of a damaged database that are still readable.
pub type Salvage = Box<dyn FnMut(RowId) -> Option<Bytes> + Send>;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    database: Box<dyn Database>,
    thresholds: Thresholds,
    blocks: Mutex<Blocks>,
    writer: Mutex<Writer>,
    collector: Mutex<Collector>,
    salvage: Mutex<Option<Salvage>>,
    /// The size of the runs of the latest state.
    live_bytes: AtomicU64,
    failure: OnceLock<StoreError>,
}

struct Blocks {
    unwritten: BTreeMap<BlockId, Unwritten>,
    unwritten_bytes: usize,
    cache: LruCache<BlockId, Bytes>,
    cached_bytes: usize,
    /// Each run that may be in use.
    runs: Vec<(Reference, Weak<OnceLock<Node>>)>,
}

struct Unwritten {
    bytes: Bytes,
    lifetime: Lifetime,
    /// A state transfer needs it, although no run may lead to it through unwritten blocks.
    is_required: bool,
    /// It is in the write in progress, and so is every block below it that is known so far.
    is_being_written: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Keep,
    Bypass,
    /// For a block that is about to be replaced.
    Evict,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// Returns the state that was saved last, with its label.
    pub fn open(
        database: impl Database + 'static,
        thresholds: Thresholds,
    ) -> Result<(Snapshot, Option<Bytes>), StoreError> {
        let malformed = || StoreError::Damaged("the database's head is malformed".into());
        let head = database
            .head()?
            .map(|head| decode::<Head>(&head))
            .transpose()
            .map_err(|_| malformed())?;
        let blocks = Blocks {
            unwritten: BTreeMap::new(),
            unwritten_bytes: 0,
            cache: LruCache::new_unbounded(),
            cached_bytes: 0,
            runs: Vec::new(),
        };
        let (writer, collector, salvage, live_bytes, failure) = Default::default();
        let (database, blocks) = (Box::new(database), Mutex::new(blocks));
        let store = Self(Arc::new(Shared {
            database,
            thresholds,
            blocks,
            writer,
            collector,
            salvage,
            live_bytes,
            failure,
        }));
        let Some(Head { manifest, label, scrubbed }) = head else {
            return Ok((Snapshot::new(Manifest::default(), store), None));
        };
        let saved =
            Snapshot::decode(&manifest, &store).filter(|it| it.manifest.last_serial < SERIAL_MAX);
        let saved = saved.ok_or_else(malformed)?;
        *lock(&store.0.writer) = Writer { saved: saved.manifest.clone(), scrubbed };
        Ok((saved, Some(label)))
    }

    pub fn thresholds(&self) -> &Thresholds {
        &self.0.thresholds
    }

    /// Once this is set, reads may have returned wrong results. Nothing computed since may be used.
    pub fn failure(&self) -> Option<&StoreError> {
        self.0.failure.get()
    }

    /// Whether [`Self::free_unwritten`] is due.
    pub fn has_much_unwritten(&self) -> bool {
        lock(&self.0.blocks).unwritten_bytes > self.0.thresholds.unwritten_bytes
    }

    /// Whether no more blocks may be made until some are written.
    pub fn is_congested(&self) -> bool {
        lock(&self.0.blocks).unwritten_bytes > 3 * self.0.thresholds.unwritten_bytes
    }

    /// Blocks that were requested before congestion began fit below this.
    pub(crate) fn is_full(&self) -> bool {
        lock(&self.0.blocks).unwritten_bytes > 4 * self.0.thresholds.unwritten_bytes
    }

    /// Until the next save, state transfers take the blocks that they can from there.
    pub fn set_salvage(&self, salvage: Salvage) {
        *lock(&self.0.salvage) = Some(salvage);
    }

    pub(crate) fn salvage(&self, id: &BlockId) -> Option<Bytes> {
        lock(&self.0.salvage).as_mut()?(id.row())
    }

    pub(crate) fn set_live_bytes(&self, bytes: u64) {
        self.0.live_bytes.store(bytes, Ordering::Relaxed);
    }

    /// Adds a run together with its new blocks, so that these never appear to be unused.
    pub(crate) fn publish(&self, new: Vec<(BlockId, Bytes)>, lifetime: Lifetime, run: &Run) {
        let mut blocks = lock(&self.0.blocks);
        new.into_iter().for_each(|(id, bytes)| _ = blocks.add_unwritten(id, bytes, lifetime));
        blocks.runs.push((run.reference(), Arc::downgrade(&run.handle)));
    }

    pub(crate) fn add_fetched(&self, id: BlockId, bytes: Bytes) {
        lock(&self.0.blocks).add_unwritten(id, bytes, Lifetime::Long).is_required = true;
    }

    /// Returns whether the store has the block, which it then keeps while collection is paused.
    pub(crate) fn require(&self, id: &BlockId) -> bool {
        if let Some(unwritten) = lock(&self.0.blocks).unwritten.get_mut(id) {
            unwritten.is_required = true;
            return true;
        }
        self.with_database(|database| database.row_ids(id.row(), 1)) == Ok(vec![id.row()])
    }

    /// For a block that a run refers to. If it cannot be read, the store fails and it is empty.
    pub(crate) fn load(&self, id: &BlockId, caching: Caching) -> Bytes {
        if let Some(bytes) = lock(&self.0.blocks).get(id, caching) {
            return bytes;
        }
        let bytes = self.read_or_fail(id);
        if caching == Caching::Keep && !bytes.is_empty() {
            lock(&self.0.blocks).cache(*id, bytes.clone(), self.0.thresholds.cache_bytes);
        }
        bytes
    }

    /// For a peer, which checks the block itself. The store need not have it.
    pub fn find(&self, id: &BlockId) -> Option<Bytes> {
        let in_memory = lock(&self.0.blocks).get(id, Caching::Bypass);
        in_memory.or_else(|| self.with_database(|database| database.get(id.row())).ok()?)
    }

    /// Checking the hash also detects a page that was rolled back to an older version.
    fn read(&self, id: &BlockId) -> Option<Bytes> {
        self.with_database(|database| database.get(id.row()))
            .ok()?
            .filter(|bytes| id.matches(bytes))
    }

    fn read_or_fail(&self, id: &BlockId) -> Bytes {
        self.read(id).unwrap_or_else(|| {
            self.fail(StoreError::Damaged(
                "a part of the state is missing from the database".into(),
            ));
            Bytes::new()
        })
    }

    /// The effect of a failed call is unknown, so no call follows one.
    fn with_database<T>(
        &self,
        call: impl FnOnce(&dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.failure().cloned().map_or(Ok(()), Err)?;
        call(&*self.0.database).inspect_err(|error| self.fail(error.clone()))
    }

    fn fail(&self, error: StoreError) {
        self.0.failure.get_or_init(|| error);
    }
}

impl Blocks {
    fn get(&mut self, id: &BlockId, caching: Caching) -> Option<Bytes> {
        let cached = match caching {
            Caching::Keep => self.cache.get(id).cloned(),
            Caching::Bypass => self.cache.peek(id).cloned(),
            Caching::Evict => self
                .cache
                .remove(id)
                .inspect(|it| self.cached_bytes -= BLOCK_OVERHEAD_BYTES + it.len()),
        };
        cached.or_else(|| self.unwritten.get(id).map(|unwritten| unwritten.bytes.clone()))
    }

    fn add_unwritten(&mut self, id: BlockId, bytes: Bytes, lifetime: Lifetime) -> &mut Unwritten {
        let unwritten = self.unwritten.entry(id).or_insert_with(|| {
            self.unwritten_bytes += BLOCK_OVERHEAD_BYTES + bytes.len();
            Unwritten { bytes, lifetime, is_required: false, is_being_written: false }
        });
        // A fetched node may be built here again, with children that the next write must find.
        unwritten.is_being_written = false;
        unwritten
    }

    fn remove_unwritten(&mut self, id: &BlockId) -> Option<Bytes> {
        let Unwritten { bytes, .. } = self.unwritten.remove(id)?;
        self.unwritten_bytes -= BLOCK_OVERHEAD_BYTES + bytes.len();
        Some(bytes)
    }

    fn cache(&mut self, id: BlockId, bytes: Bytes, bytes_max: usize) {
        let size = BLOCK_OVERHEAD_BYTES + bytes.len();
        if size <= CACHED_BLOCK_BYTES_MAX && self.cache.insert(id, bytes).is_none() {
            self.cached_bytes += size;
        }
        while self.cached_bytes > bytes_max
            && let Some((_, oldest)) = self.cache.remove_lru()
        {
            self.cached_bytes -= BLOCK_OVERHEAD_BYTES + oldest.len();
        }
    }

    /// Each with a handle that keeps it in use.
    fn runs_in_use(&mut self) -> Vec<(Reference, Arc<OnceLock<Node>>)> {
        self.runs.retain(|(_, handle)| handle.strong_count() > 0);
        self.runs.iter().filter_map(|(root, handle)| Some((*root, handle.upgrade()?))).collect()
    }
}
