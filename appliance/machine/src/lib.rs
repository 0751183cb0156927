//! What the appliance runs beside the agent. Like the agent, it holds nothing that could change the
//! cluster. Each command is a unit in appliance/root.

mod boot_record;
mod configure;
mod dialogue;
mod installer;
mod layout;
mod probe;
mod screen;
mod seed;
mod settings;
mod trial;
mod update_file;

use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::layout::Layout;
pub use crate::update_file::Manifest;

#[derive(Args)]
pub struct Arguments {
    /// The machine's root folder
    #[arg(long, default_value = "/")]
    root: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make the identities that are missing, and put the settings into force
    Configure {
        /// Where a NoCloud seed disk is mounted
        #[arg(long, value_name = "DIR")]
        seed: Option<PathBuf>,
    },
    /// Show how to reach this machine, and take its settings
    Screen,
    /// Take updates from the agent
    Installer,
    /// Keep an update once its node votes, or else fail
    Trial,
}

pub async fn run(Arguments { root, command }: Arguments) -> anyhow::Result<()> {
    let layout = Layout(root);
    match command {
        Command::Configure { seed } => configure::at_boot(&layout, seed.as_deref()),
        Command::Screen => screen::run(&layout).await,
        Command::Installer => installer::serve(&layout),
        Command::Trial => trial::judge(&layout).await,
    }
}
