//! The replica program with a clock that is a year ahead.

use std::process::ExitCode;

use troika_programs::Parts;

const YEAR_MS: u64 = 365 * 24 * 60 * 60 * 1000;

fn main() -> ExitCode {
    troika_programs::run(Parts {
        clock: || (Parts::production().clock)() + YEAR_MS,
        ..Parts::production()
    })
}
