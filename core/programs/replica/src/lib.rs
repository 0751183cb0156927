//! Puts a replica together from its stages.

mod compartment;
mod disk_watch;
mod gated;
mod parts;
mod stages;
mod storage;

pub use compartment::serve;
pub use parts::{Execution, Parts};
pub use stages::{Inbox, Start, start_around, start_hybster};

pub fn main() -> std::process::ExitCode {
    troika_runtime::agent::run(&[troika_platform::Role::Replica], |launch| {
        serve(launch, troika_control::messages::Launch::open_platform, Parts::production())
    })
}
