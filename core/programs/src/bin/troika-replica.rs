//! A node's trusted part and replica in one process. `troika node` starts it.

use std::process::ExitCode;

use troika_programs::Parts;

fn main() -> ExitCode {
    troika_programs::run(Parts::production())
}
