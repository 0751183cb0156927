//! The `troika` binary. When started under a compartment's name, it runs that compartment in
//! `native` mode, so `cargo install` needs no other binary.
//!
//! It is trusted only as far as the program that it runs. The command line starts in
//! provisioning/src/cli.rs.

use std::process::ExitCode;

use troika_attest::EvidenceVerifier;

const CONSOLE: troika_agent::ConsoleFiles = include!(concat!(env!("OUT_DIR"), "/console.rs"));

fn main() -> ExitCode {
    match std::env::args_os().next().unwrap_or_default().to_str() {
        Some("troika-single") => troika_single::main(),
        Some("troika-trusted") => troika_trusted::main(),
        Some("troika-replica") => troika_replica::main(),
        Some("troika-preparation") => troika_voters::preparation_main(),
        Some("troika-confirmation") => troika_voters::confirmation_main(),
        Some("troika-broker") => troika_broker_program::main(),
        _ => {
            troika_agent::embed_console(CONSOLE);
            troika_provisioning::cli::main(&EvidenceVerifier::INTEL)
        }
    }
}
