//! Builds and installs test programs that replace one part of the shipped ones.

use std::process::ExitCode;

use troika_agent::NodeConfig;
use troika_api::CompartmentRole;
use troika_replica::NewExecutor;

use crate::binary_path;

pub const ROLES: [CompartmentRole; 6] = [
    CompartmentRole::Single,
    CompartmentRole::Trusted,
    CompartmentRole::Replica,
    CompartmentRole::Preparation,
    CompartmentRole::Confirmation,
    CompartmentRole::Broker,
];

/// Runs as whichever compartment the agent asks for.
pub fn run_altered(trusted: troika_trusted::TrustedComponents, replica: NewExecutor) -> ExitCode {
    troika_runtime::agent::run(&ROLES, |launch| match launch.role {
        CompartmentRole::Single => troika_single::serve(launch, trusted, replica),
        CompartmentRole::Trusted => troika_trusted::serve(launch, trusted),
        CompartmentRole::Replica => troika_replica::serve(launch, trusted.platform, replica),
        CompartmentRole::Preparation => troika_voters::serve_preparation(launch, trusted.platform),
        CompartmentRole::Confirmation => {
            troika_voters::serve_confirmation(launch, trusted.platform)
        }
        CompartmentRole::Broker => troika_broker_program::serve(launch),
    })
}

/// Configures a node to run `program`. In an enclave, it comes from the enclave package that
/// `TROIKA_TEST_ALTERED` names.
pub fn alter(config: &mut NodeConfig, program: &str) -> anyhow::Result<()> {
    config.program = Some(match &mut config.bundle {
        Some(bundle) => {
            *bundle = std::env::var("TROIKA_TEST_ALTERED")?.into();
            format!("/bin/{program}").into()
        }
        None => binary_path(program)?,
    });
    Ok(())
}
