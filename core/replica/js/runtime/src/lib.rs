//! Runs a JavaScript app on one request, with deterministic versions of the web APIs. Those APIs
//! are the modules in `web/`. An app can tamper with them, so every limit and check that matters is
//! in Rust. This crate is part of the replica, which is not trusted for integrity. Start with
//! `runtime.rs`.

mod error;
mod load_host;
mod log;
mod modules;
mod natives;
mod request_host;
mod response;
mod runtime;
mod storage;
#[cfg(test)]
mod tests;

pub use error::InvocationError;
pub use request_host::{Invocation, InvocationResult};
pub use runtime::{JsRuntime, LOADED_BYTES_MAX, LoadedApp, STEPS_MAX};
pub use storage::{AppStorage, KeyVisitor};
pub use troika_quickjs::StopReason;

/// The first level at which unsupported features throw errors, and a response is fully validated
/// before the commit. Lower levels must keep their exact bytes and step counts.
pub const STRICT_LEVEL: troika_wire::level::Level = 4;
