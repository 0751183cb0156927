//! The memory that a compartment's links may hold. Each peer has an equal share of it, so a slow
//! or faulty one takes nothing from the others.

use std::sync::Arc;

use tokio::sync::Semaphore;

const UNSENT_BYTES_MAX: usize = 64 * 1024 * 1024;
/// Even a sixth of this holds the longest frame.
const INCOMPLETE_BYTES_MAX: usize = 24 * 1024 * 1024;

/// A byte budget shared by all of a compartment's links to one peer.
#[derive(Clone)]
pub struct PeerBudget {
    pub unsent: Arc<Semaphore>,
    /// The part that pillars may not use. A lagging peer stops reading from them, and needs the
    /// space for state transfer.
    pub kept_from_pillars: usize,
    /// For long frames that are still arriving.
    pub incomplete: Arc<Semaphore>,
}

impl PeerBudget {
    pub fn new(peers: usize) -> Self {
        Self {
            unsent: Arc::new(Semaphore::new(UNSENT_BYTES_MAX / peers)),
            kept_from_pillars: UNSENT_BYTES_MAX / peers / 2,
            incomplete: Arc::new(Semaphore::new(INCOMPLETE_BYTES_MAX / peers)),
        }
    }
}
