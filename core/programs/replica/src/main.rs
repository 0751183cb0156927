//! A node's replica in a compartment of its own. `troika node` starts it.

use std::process::ExitCode;

use troika_api::Role;
use troika_replica::Parts;

fn main() -> ExitCode {
    troika_runtime::agent::run(&[Role::Replica], |launch| {
        troika_replica::serve(launch, troika_platform::open, Parts::production())
    })
}
