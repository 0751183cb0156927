//! Puts a node together from its stages.

mod control;
mod front;
mod member;

pub use control::run;
pub use front::{Door, Front, Listener, https};
pub use member::Execution;
