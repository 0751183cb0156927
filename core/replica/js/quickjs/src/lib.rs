//! QuickJS, compiled so that a script does the same, and stops at the same point, everywhere.
//!
//! All of an interpreter lies in one block of memory. A [`Snapshot`] is a copy of that, and each
//! run begins by putting one back. So nothing lasts from one run to the next, and a run that is
//! over a limit can be left at any point, with nothing to clean up.
//!
//! It is left by `longjmp`. That is sound because the Rust functions that call into the
//! interpreter own nothing with a destructor, and a [`Host`] never calls into it.

#![allow(unsafe_code)]

mod bridge;
mod engine;
mod heap;
mod host;
mod maths;
mod meter;
#[cfg(test)]
mod tests;

pub use engine::{Engine, HEAP_BYTES, Run, Snapshot};
pub use host::{Argument, Host, Value};
pub use meter::{Steps, Stop};
