//! Puts a node together from its stages.

mod control;
mod disk_watch;
mod front;
mod member;
mod parts;
mod storage;

pub use control::run;
pub use front::{Door, Front, Listener};
pub use parts::{Execution, Parts};
