//! The command and every compartment, with a mock root of trust and a mock source of quotes.

use std::process::ExitCode;

use troika_cluster_tests::mock_sgx::{self, Pki};
use troika_cluster_tests::run_altered;
use troika_trusted::Parts;

fn main() -> anyhow::Result<ExitCode> {
    let verifier = Pki::new()?.verifier()?;
    Ok(match std::env::args().nth(1).as_deref() {
        Some("single" | "trusted" | "replica") => run_altered(
            Parts { platform: mock_sgx::open, verifier, ..Parts::PRODUCTION },
            troika_replica::Parts::production(),
        ),
        _ => troika_provisioning::cli::main(&verifier),
    })
}
