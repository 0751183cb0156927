//! `troika etcd`.

mod grpc;
mod import;
mod source;
mod target;

use clap::Subcommand;
use troika_operations::kv::ImportStep;

use self::source::SourceFlags;
use self::target::Target;
use super::EndpointClient;
use crate::print_line;

#[derive(Subcommand)]
pub enum EtcdCommand {
    /// Copy a running etcd's keys and leases, with their revisions and versions, and verify them.
    /// The cluster must have no keys, and serves none until this is done. After an interruption, run
    /// it again
    Import {
        #[command(flatten)]
        source: SourceFlags,
        /// Keep applying the source's changes until Ctrl-C, and leave the import unfinished. Stop the
        /// source's clients, and then run the command without this flag
        #[arg(long)]
        follow: bool,
    },
    /// End an unfinished import, and delete the keys that it has copied
    AbortImport,
}

pub async fn run(client: EndpointClient, command: EtcdCommand) -> anyhow::Result<()> {
    let mut target = Target::open(client).await?;
    match command {
        EtcdCommand::Import { source, follow } => import::run(&source, target, follow).await,
        EtcdCommand::AbortImport => {
            anyhow::ensure!(target.progress.is_some(), "no import is in progress");
            target.send(&ImportStep::Abort).await?;
            print_line("The import is aborted, and the cluster has no keys.")
        }
    }
}
