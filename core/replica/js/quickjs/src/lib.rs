//! QuickJS, compiled so that a script behaves identically, and stops at the same point, on every
//! replica. It runs users' code inside the replica, which is not trusted for integrity. Start with
//! `engine.rs`.
//!
//! An interpreter lives entirely in one block of memory. A [`HeapSnapshot`] is a copy of that
//! block, and each run begins by restoring one. So no state persists between runs, and a run that
//! exceeds a limit can be aborted at any point with nothing to clean up.
//!
//! A run is aborted by `longjmp`. That is sound because the Rust functions that call into the
//! interpreter own nothing with a destructor, and a [`ScriptHost`] never calls into it.

#![allow(unsafe_code)]

mod bridge;
mod engine;
mod heap;
mod host;
mod maths;
mod meter;
#[cfg(test)]
mod tests;

pub use engine::{Engine, HEAP_BYTES, HeapSnapshot, RunResult};
pub use host::{HostArgument, HostResult, HostValue, ScriptHost};
pub use meter::{StepBudget, StopReason};
