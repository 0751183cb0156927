//! The services that the appliance runs beside the agent: boot configuration, the screen and
//! updates. Each subcommand is a systemd unit in appliance/root.
//!
//! Like the agent, they are not trusted, and hold no credential that could change the cluster.
//! Start with `configure.rs`.

mod boot_record;
mod configure;
mod installer;
mod layout;
mod probe;
mod prompts;
mod screen;
mod seed;
mod settings;
mod trial;
mod update_file;

use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::layout::MachineLayout;
pub use crate::layout::{CONSOLE_PORT, ETCD_PORT, PEER_PORT};
pub use crate::update_file::UpdateManifest;

#[derive(Args)]
pub struct MachineArgs {
    /// The machine's root folder
    #[arg(long, default_value = "/")]
    root: PathBuf,
    #[command(subcommand)]
    command: MachineCommand,
}

#[derive(Subcommand)]
enum MachineCommand {
    /// Create the console's certificate if needed, and apply the settings
    Configure {
        /// Where a NoCloud seed disk is mounted
        #[arg(long, value_name = "DIR")]
        seed: Option<PathBuf>,
    },
    /// Show how to reach this machine, and prompt for its settings
    Screen,
    /// Install the updates that the agent passes on
    Installer,
    /// Keep an update once its node votes. Fail if it does not, so that the machine falls back
    Trial,
}

pub async fn run(MachineArgs { root, command }: MachineArgs) -> anyhow::Result<()> {
    let layout = MachineLayout(root);
    match command {
        MachineCommand::Configure { seed } => configure::at_boot(&layout, seed.as_deref()),
        MachineCommand::Screen => screen::run(&layout).await,
        MachineCommand::Installer => installer::serve(&layout),
        MachineCommand::Trial => trial::run(&layout).await,
    }
}
