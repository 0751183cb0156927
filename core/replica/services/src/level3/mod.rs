//! Supports the data of release 0.1.0, which ran at level 3: replays the operations in its
//! logs, and then migrates the data.
//!
//! A replay must read and write the same keys as that release, and give the same replies. Otherwise
//! nodes whose saved states differ in age would diverge.

mod formats;
mod migration;
mod replay;
#[cfg(test)]
mod tests;

pub use self::formats::Level3Grant;
pub use self::migration::migrate;
pub use self::replay::replay;
