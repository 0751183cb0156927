//! What an ordering protocol needs for progress alone: the bundles that wait, the timeouts, and
//! when to give up on batches that a checkpoint covers. No safety rests on any of it.

mod backlog;
mod ticks;
mod watch;
mod window;
mod workload;

pub use backlog::{Backlog, Source};
pub use ticks::{Ticks, pipeline_depth};
pub use watch::Watch;
pub use window::Window;
pub use workload::Workload;
