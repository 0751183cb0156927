//! The memory that a compartment's links may hold. Each peer has an equal share of it, so a slow
//! or faulty one takes nothing from the others.

use std::sync::Arc;

use tokio::sync::Semaphore;

const UNSENT_BYTES_MAX: usize = 64 * 1024 * 1024;
/// A sixth of it holds the longest frame.
const INCOMPLETE_BYTES_MAX: usize = 24 * 1024 * 1024;

/// All of a compartment's links to one peer reserve from it, by the byte.
#[derive(Clone)]
pub struct PeerBudget {
    pub unsent: Arc<Semaphore>,
    /// What pillars leave free. A peer that lags stops reading from them, and needs the state.
    pub kept_from_pillars: usize,
    /// For long frames, while they arrive.
    pub incomplete: Arc<Semaphore>,
}

impl PeerBudget {
    pub fn among(peers: usize) -> Self {
        Self {
            unsent: Arc::new(Semaphore::new(UNSENT_BYTES_MAX / peers)),
            kept_from_pillars: UNSENT_BYTES_MAX / peers / 2,
            incomplete: Arc::new(Semaphore::new(INCOMPLETE_BYTES_MAX / peers)),
        }
    }
}
