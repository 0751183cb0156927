//! The replica program. It connects ordering, execution and storage, and runs their threads.
//!
//! A replica sees the data but is not trusted for integrity: up to f may be faulty. Start reading
//! at `stages.rs`.

mod compartment;
mod components;
mod disk_monitor;
pub mod routing;
mod splitbft;
mod stages;
mod storage;

pub use compartment::serve;
pub use components::{ExecutionStage, ReplicaComponents};
pub use stages::{ReplicaInbox, ReplicaSetup, start_hybster, start_with_lanes};

pub fn main() -> std::process::ExitCode {
    troika_runtime::agent::run(&[troika_platform::CompartmentRole::Replica], |launch| {
        let open = troika_control::messages::Launch::open_platform;
        serve(launch, open, ReplicaComponents::production())
    })
}
