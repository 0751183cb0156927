//! The trusted program: it runs Troxy, TrInX, the keystore and the gateway, and talks to its
//! replica only through typed messages.
//!
//! It is trusted to fail only by crashing. Start reading at `control.rs`.

mod components;
mod config_channel;
mod control;
mod frontend;
mod member;
mod ordering_compartments;
mod replica;
mod separate_replica;

pub use components::TrustedComponents;
pub use control::{meter_openssl, serve_with};
pub use frontend::{Frontend, FrontendSetup, OutputHandler};
pub use replica::{AttachContext, AttachedReplica, ReplicaHandle, StartupContext};
pub use separate_replica::serve;

/// Set here so that no program can omit it: the memory budget depends on this allocator.
#[global_allocator]
static ALLOCATOR: troika_allocator::MeteringAllocator = troika_allocator::MeteringAllocator;

pub fn main() -> std::process::ExitCode {
    troika_runtime::agent::run(&[troika_api::CompartmentRole::Trusted], |launch| {
        serve(launch, TrustedComponents::PRODUCTION)
    })
}
