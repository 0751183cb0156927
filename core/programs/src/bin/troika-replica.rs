//! A node's trusted part and replica in one process. `troika node` starts it.

use std::process::ExitCode;

use troika_execution::Executor;
use troika_services::Site;

fn main() -> ExitCode {
    troika_programs::run(
        |seat, writer| Executor::new(seat, Site::new(writer)),
        troika_programs::https,
    )
}
