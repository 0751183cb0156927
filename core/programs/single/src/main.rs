//! A node's trusted part and replica in one compartment. `troika node` starts it.

use std::process::ExitCode;

use troika_api::Role;

fn main() -> ExitCode {
    troika_runtime::agent::run(&[Role::Single], |launch| {
        troika_single::serve(
            launch,
            troika_trusted::Parts::PRODUCTION,
            troika_replica::Parts::production(),
        )
    })
}
