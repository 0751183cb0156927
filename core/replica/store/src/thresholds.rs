//! The sizes that shape the store. They decide its digest, so all replicas must use the same.

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub block_bytes: usize,
    /// A longer value is a block of its own, which no merge copies.
    pub inline_value_bytes: usize,
    /// The memtables are sealed after a batch that brings them to this size.
    pub memtable_bytes: u64,
    pub merge_step_bytes: u64,
    /// A range with more keys is deleted as a whole, and not key by key. So are deleted keys skipped.
    pub point_deletions: u64,
    /// New blocks are due to be written once they take this much memory.
    pub unwritten_bytes: usize,
    pub cache_bytes: usize,
}

impl Thresholds {
    pub const PRODUCTION: Self = Self {
        block_bytes: 8192,
        inline_value_bytes: 4096,
        memtable_bytes: 2 << 20,
        merge_step_bytes: 512 << 10,
        point_deletions: 1024,
        unwritten_bytes: 16 << 20,
        cache_bytes: 64 << 20,
    };

    /// For tests, in which a few writes then reach every part of the store.
    pub const TINY: Self = Self {
        block_bytes: 200,
        inline_value_bytes: 120,
        memtable_bytes: 2000,
        merge_step_bytes: 500,
        point_deletions: 2,
        unwritten_bytes: 64 << 10,
        cache_bytes: 8 << 10,
    };
}
