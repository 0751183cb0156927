//! The `troika` command.

use std::process::ExitCode;

use troika_attest::Verifier;

fn main() -> ExitCode {
    troika_provisioning::cli::main(&Verifier::INTEL)
}
