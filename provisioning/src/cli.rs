//! Parses the command line, and dispatches to the subcommands.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use troika_attest::EvidenceVerifier;

use crate::{CliContext, administration, attest, commands, console, dev, doctor, vm};

/// A Byzantine-fault-tolerant service for websites, apps and etcd clients.
#[derive(Parser)]
#[command(name = "troika", version)]
struct Cli {
    #[command(flatten)]
    context: CliContext,
    #[arg(long = "token", hide = true)]
    leading_token: Option<String>,
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run a development cluster on this machine, creating it if needed
    Dev(dev::DevOptions),
    /// Try the appliance: three virtual machines under QEMU
    Vm(vm::VmArgs),
    /// The services that the appliance runs beside its node
    #[command(hide = true)]
    Machine(troika_machine::MachineArgs),
    /// Run one node in the foreground
    Node {
        /// The node's folder, with its node.toml
        #[arg(long)]
        dir: PathBuf,
    },
    /// Serve the web console from this machine
    Console(console::ConsoleArgs),
    /// Verify a quote or a site's attestation, or show or change the attestation policy
    #[command(subcommand)]
    Attest(attest::AttestCommand),
    /// Check whether this machine can run the enclaves
    Doctor(doctor::DoctorArgs),
    #[command(flatten)]
    Administration(administration::AdministrationCommand),
    #[command(flatten)]
    Endpoint(commands::EndpointCommand),
}

pub fn main(verifier: &EvidenceVerifier) -> ExitCode {
    match run(Cli::parse(), verifier) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(std::io::stderr(), "troika: {error:#}").ok();
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Cli, verifier: &EvidenceVerifier) -> anyhow::Result<()> {
    let Cli { mut context, leading_token, command } = arguments;
    anyhow::ensure!(
        leading_token.is_none() || matches!(command, CliCommand::Endpoint(_)),
        "this command takes no token"
    );
    troika_runtime::process::init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    context.verifier = verifier.clone();
    if !matches!(
        command,
        CliCommand::Attest(_)
            | CliCommand::Administration(_)
            | CliCommand::Endpoint(commands::EndpointCommand::AccessLog(_))
    ) {
        context.reject_json()?;
    }
    tokio::task::LocalSet::new().block_on(&runtime, async {
        match command {
            CliCommand::Dev(options) => dev::run(options, verifier).await,
            CliCommand::Attest(command) => command.run(&context).await,
            CliCommand::Administration(command) => command.run(&context).await,
            CliCommand::Doctor(arguments) => doctor::run(arguments, verifier).await,
            CliCommand::Endpoint(command) => command.run(&context.cluster, leading_token).await,
            CliCommand::Node { dir } => troika_agent::run(&dir, verifier).await,
            CliCommand::Vm(arguments) => vm::run(arguments).await,
            CliCommand::Machine(arguments) => troika_machine::run(arguments).await,
            CliCommand::Console(arguments) => console::run(arguments, &context).await,
        }
    })
}
