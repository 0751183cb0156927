//! Programs that differ from the shipped ones in one part.

use std::process::ExitCode;

use troika_agent::NodeConfig;
use troika_api::Role;
use troika_replica::Execution;

use crate::built;

pub const ROLES: [Role; 6] = [
    Role::Single,
    Role::Trusted,
    Role::Replica,
    Role::Preparation,
    Role::Confirmation,
    Role::Broker,
];

/// Plays whichever role the agent asks for.
pub fn run_altered<E: Execution>(
    trusted: troika_trusted::Parts,
    replica: troika_replica::Parts<E>,
) -> ExitCode {
    troika_runtime::agent::run(&ROLES, |launch| match launch.role {
        Role::Single => troika_single::serve(launch, trusted, replica),
        Role::Trusted => troika_trusted::serve(launch, trusted),
        Role::Replica => troika_replica::serve(launch, trusted.platform, replica),
        Role::Preparation => troika_voters::serve_preparation(launch, trusted.platform),
        Role::Confirmation => troika_voters::serve_confirmation(launch, trusted.platform),
        Role::Broker => troika_broker_program::serve(launch),
    })
}

/// Has a node run one. In an enclave it comes from the bundle that `TROIKA_TEST_ALTERED` names.
pub fn alter(config: &mut NodeConfig, program: &str) -> anyhow::Result<()> {
    config.program = Some(match &mut config.bundle {
        Some(bundle) => {
            *bundle = std::env::var("TROIKA_TEST_ALTERED")?.into();
            format!("/bin/{program}").into()
        }
        None => built(program)?,
    });
    Ok(())
}
