//! The `troika` command. It can stand alone: started under a compartment's name, it is that
//! compartment, in `native` mode.

use std::process::ExitCode;

use troika_attest::Verifier;

const CONSOLE: troika_agent::Pages = include!(concat!(env!("OUT_DIR"), "/console.rs"));

fn main() -> ExitCode {
    match std::env::args_os().next().unwrap_or_default().to_str() {
        Some("troika-single") => troika_single::main(),
        Some("troika-trusted") => troika_trusted::main(),
        Some("troika-replica") => troika_replica::main(),
        Some("troika-preparation") => troika_voters::preparation_main(),
        Some("troika-confirmation") => troika_voters::confirmation_main(),
        Some("troika-broker") => troika_broker_program::main(),
        _ => {
            troika_agent::build_in(CONSOLE);
            troika_provisioning::cli::main(&Verifier::INTEL)
        }
    }
}
