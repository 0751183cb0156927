//! A node's trusted part in a compartment of its own. `troika node` starts it.

use std::process::ExitCode;

use troika_api::Role;
use troika_trusted::Parts;

fn main() -> ExitCode {
    troika_runtime::agent::run(&[Role::Trusted], |launch| {
        troika_trusted::serve(launch, Parts::PRODUCTION)
    })
}
