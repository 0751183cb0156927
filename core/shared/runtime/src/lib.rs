//! Threads, sockets and timers. It drives any [`troika_wire::stage::Stage`] and depends on no
//! particular one. Every compartment links it, including the trusted part. Read `drive.rs` first.

pub mod agent;
pub mod channels;
mod drive;
pub mod exchange;
pub mod frames;
pub mod links;
mod mailbox;
mod multiplexer;
pub mod process;
mod shares;
pub mod sockets;
mod thread;
pub mod throttle;
pub mod tls;

pub use drive::drive;
pub use mailbox::{Gauge, Mailbox, Outlet};
pub use multiplexer::{ChannelListener, Multiplexer};
pub use shares::{Share, Shares, subscriber_of};
pub use sockets::listen;
pub use thread::{Thread, or_exit, spawn_critical};
