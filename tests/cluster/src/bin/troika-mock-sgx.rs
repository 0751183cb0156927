//! The command and every compartment, with a mock root of trust and a mock source of quotes.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use troika_cluster_tests::mock_sgx::{self, Pki};
use troika_cluster_tests::{ROLES, run_altered};
use troika_trusted::TrustedComponents;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn main() -> anyhow::Result<ExitCode> {
    troika_trusted::meter_openssl()?;
    let verifier = Pki::new()?.verifier()?;
    Ok(match std::env::args().nth(1).as_deref() {
        Some(name) if ROLES.iter().any(|role| role.to_string() == name) => run_altered(
            TrustedComponents {
                platform: mock_sgx::open,
                verifier,
                ..TrustedComponents::PRODUCTION
            },
            troika_replica::new_executor,
        ),
        Some("mock-collateral") => {
            let collateral =
                Pki::new()?.collateral(SystemTime::now() - DAY..SystemTime::now() + 30 * DAY)?;
            serde_json::to_writer(std::io::stdout(), &collateral)?;
            ExitCode::SUCCESS
        }
        _ => troika_provisioning::cli::main(&verifier),
    })
}
