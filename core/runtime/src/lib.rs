//! Threads, sockets and timers. It drives any [`troika_wire::stage::Stage`] and knows none.

mod drive;
pub mod https;
pub mod links;
mod mailbox;
pub mod process;
mod sockets;
mod thread;
mod throttle;

pub use drive::drive;
pub use mailbox::{Gauge, Mailbox};
pub use sockets::listen;
pub use thread::{Thread, spawn_vital};
