//! The replica program. It connects ordering, execution and storage, and runs their threads.
//!
//! A replica sees the data but is not trusted for integrity: up to f may be faulty. Start reading
//! at `stages.rs`.

mod callee;
mod compartment;
mod disk_monitor;
pub mod routing;
mod splitbft;
mod stages;
mod storage;

pub use callee::Callee;
pub use compartment::serve;
pub use stages::{NewExecutor, ReplicaSetup, new_executor, start_hybster, start_with_lanes};

pub fn main() -> std::process::ExitCode {
    troika_runtime::agent::run(&[troika_platform::CompartmentRole::Replica], |launch| {
        serve(launch, troika_control::messages::Launch::open_platform, new_executor)
    })
}
