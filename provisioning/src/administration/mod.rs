//! The commands that an administrator signs. They go through the nodes' agents.

mod admins;
mod audit_and_events;
mod backup;
mod cluster;
mod image;
mod restore;
mod retry;
mod start_without;
mod status;
mod tls;
mod upgrade;

use std::path::PathBuf;

use clap::Subcommand;

use crate::CliContext;

#[derive(Subcommand)]
pub enum AdministrationCommand {
    /// Show whether the cluster is serving, and the state of each node
    Status,
    /// Create the cluster that a file describes, or change an existing cluster to match the file
    Apply { file: PathBuf },
    /// Create a cluster, or change its nodes, addresses, pillars (ordering threads) or secrets
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Add, list and remove administrators
    #[command(subcommand)]
    Admin(admins::AdminsCommand),
    /// Replace the recovery shares
    #[command(subcommand)]
    Recovery(admins::RecoveryCommand),
    /// Show, import or request the cluster's TLS certificate
    #[command(subcommand)]
    Tls(tls::TlsCommand),
    /// Write an encrypted backup, verify one, or schedule backups
    Backup(backup::BackupArgs),
    /// Create a new cluster from a backup and its recovery shares
    Restore(restore::RestoreArgs),
    /// Upgrade to another release, one node at a time
    #[command(subcommand)]
    Upgrade(upgrade::UpgradeCommand),
    /// Show the audit log: commands by administrators and tokens, with their outcomes
    Audit(audit_and_events::LastArgs),
    /// Show events such as leader changes, nodes rejoining and alarms. No quorum is needed
    Events(audit_and_events::LastArgs),
}

impl AdministrationCommand {
    pub async fn run(self, context: &CliContext) -> anyhow::Result<()> {
        match self {
            Self::Status => status::run(context).await,
            Self::Apply { file } => cluster::apply(context, &file).await,
            Self::Cluster(command) => cluster::run(context, command).await,
            Self::Admin(command) => admins::run(context, command).await,
            Self::Recovery(command) => admins::recovery(context, command).await,
            Self::Tls(command) => tls::run(context, command).await,
            Self::Backup(arguments) => backup::run(context, arguments).await,
            Self::Restore(arguments) => restore::run(context, arguments).await,
            Self::Upgrade(command) => upgrade::run(context, command).await,
            Self::Audit(arguments) => audit_and_events::audit(context, arguments).await,
            Self::Events(arguments) => audit_and_events::events(context, arguments).await,
        }
    }
}
