//! Runs a JavaScript app on one request, with the web's APIs and nothing that could differ between
//! replicas. Those APIs are the modules in `web/`. An app can tamper with them, so every limit and
//! check that matters is on this side.

mod exchange;
mod failure;
mod loading;
mod log;
mod modules;
mod natives;
mod response;
mod runtime;
mod storage;
#[cfg(test)]
mod tests;

pub use exchange::{Invocation, Report};
pub use failure::Failure;
pub use runtime::{App, LOADED_BYTES_MAX, Runtime, STEPS_MAX};
pub use storage::Storage;
pub use troika_quickjs::Stop;

/// The first level at which what an app cannot have is an error, and a response is checked in full
/// before the commit. Lower levels must give the same bytes and steps as they always did.
pub const STRICT_LEVEL: troika_wire::level::Level = 4;
