//! Threads, sockets and timers. It drives any [`troika_wire::stage::Stage`] and knows none.

pub mod agent;
mod drive;
pub mod ducts;
pub mod exchange;
mod frames;
pub mod links;
mod mailbox;
pub mod process;
mod shares;
pub mod sockets;
mod switchboard;
mod thread;
pub mod throttle;
pub mod tls;

pub use drive::drive;
pub use mailbox::{Gauge, Mailbox, Outlet};
pub use shares::{Share, Shares, subscriber_of};
pub use sockets::listen;
pub use switchboard::{Line, Switchboard};
pub use thread::{Thread, spawn_vital};
