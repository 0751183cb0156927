//! The replica program with a clock that is a year ahead.

use std::process::ExitCode;

use troika_cluster_tests::run_altered;
use troika_trusted::TrustedComponents;

const YEAR_MS: u64 = 365 * 24 * 60 * 60 * 1000;

fn main() -> ExitCode {
    let clock = || (TrustedComponents::PRODUCTION.clock)() + YEAR_MS;
    run_altered(
        TrustedComponents { clock, ..TrustedComponents::PRODUCTION },
        troika_replica::new_executor,
    )
}
