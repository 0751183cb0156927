//! What the services share to keep their data in the replicated state.

pub mod clock;
pub mod history;
mod keys;
pub mod reply_quota;
pub mod tree;
mod write_batch;

pub use self::keys::{Key, KvKey, TreeId};
pub use self::write_batch::WriteBatch;
