//! Supports the data of release 0.1.0, which ran at level 3: converts its records, replays
//! the operations in its logs, and then migrates the data.
//!
//! A replayed operation must have the effect that its client was told of.

mod formats;
mod layout;
mod migration;
mod replay;
#[cfg(test)]
mod tests;

pub use self::formats::Level3Grant;
pub use self::layout::{finish_format_1, import_format_1, restore_entry};
pub use self::migration::migrate;
pub use self::replay::replay;
