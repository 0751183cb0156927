//! For the data of release 0.1.0, which ran at levels up to 3: its operations, as they are replayed
//! from its logs, and the migration that follows.
//!
//! A replay must read and write the same keys as then, and give the same replies. Otherwise nodes
//! whose saved states differ in age would not arrive at the same state.

mod migration;
mod replay;
#[cfg(test)]
mod tests;

pub use self::migration::{migrate, upgrade_grant};
pub use self::replay::{add_token, app_answer, list_tokens, take_step};
