//! Liveness support shared by both ordering protocols: pending bundles, timeouts, and when to skip
//! batches that a checkpoint covers.
//!
//! This code is untrusted, and safety does not depend on it. Start reading at `backlog.rs`.

mod backlog;
mod execution_monitor;
mod failure_detector;
mod ticks;
mod window;

pub use backlog::{Backlog, BundleSource};
pub use execution_monitor::ExecutionMonitor;
pub use failure_detector::FailureDetector;
pub use ticks::{Ticks, pipeline_depth};
pub use window::OrderingWindow;
