//! What the services share to keep their data in the replicated state.

pub mod clock;
pub mod disks;
pub mod history;
mod keys;
pub mod reply_quota;
mod write_batch;

pub use self::keys::{Key, KeySpan, position_in, split_replaced};
pub use self::write_batch::WriteBatch;
