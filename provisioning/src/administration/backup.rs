//! `troika backup`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::timeout;
use troika_api::{AdminAction, CommandResult, Schedule};
use troika_wire::Digest;

use crate::backup_file::{self, BackupSummary};
use crate::{CliContext, ClusterFile, shares};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const SUBCOMMANDS: [&str; 3] = ["verify", "schedule", "help"];
/// Subcommand names that are common in other tools.
const USUAL_SUBCOMMANDS: [&str; 30] = [
    "list", "ls", "show", "status", "info", "get", "inspect", "describe", "check", "test",
    "create", "new", "add", "make", "take", "save", "run", "start", "now", "export", "download",
    "restore", "import", "delete", "remove", "rm", "prune", "stop", "cancel", "off",
];

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct BackupArgs {
    /// The backup file to write. The cluster keeps serving. An existing file is replaced only if it
    /// is a backup of this cluster
    #[arg(required = true)]
    file: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<BackupCommand>,
}

#[derive(Subcommand)]
enum BackupCommand {
    /// Check a backup's integrity and signature. With --share, also check that it decrypts
    Verify { file: PathBuf },
    /// Make each node write backups to its own folder at an interval
    Schedule {
        /// The interval, such as 6h or 1day
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, required_unless_present = "off")]
        every: Option<Duration>,
        /// How many backups each node keeps
        #[arg(long, value_name = "N", default_value_t = 7)]
        keep: u16,
        /// Stop scheduled backups. Existing files are kept
        #[arg(long, conflicts_with = "every")]
        off: bool,
    },
}

pub async fn run(context: &CliContext, arguments: BackupArgs) -> Result<()> {
    match (arguments.file, arguments.command) {
        (Some(file), None) => create(context, &file).await,
        (None, Some(BackupCommand::Verify { file })) => verify(context, &file),
        (None, Some(BackupCommand::Schedule { every, keep, .. })) => {
            let schedule = every.map(|every| Schedule { every_seconds: every.as_secs(), keep });
            context.admin_client()?.execute(AdminAction::SetSchedule(schedule)).await?;
            let words = every.map_or("No backups are scheduled.".to_owned(), |every| {
                let every = humantime::format_duration(every);
                format!("Each node writes a backup every {every}, and keeps the last {keep}.")
            });
            context.show(&json!({ "schedule": schedule }), words)
        }
        _ => bail!("give either a file or a subcommand"),
    }
}

/// Whether `word` looks like an abbreviated or mistyped subcommand rather than a file name.
fn resembles_subcommand(word: &str) -> bool {
    let word = word.to_lowercase();
    let is_near = |name: &&str| strsim::osa_distance(&word, name) <= name.len() / 3;
    let shares_start = |name: &&str| name.starts_with(&word) || word.starts_with(&name[..4]);
    !word.contains(['.', '/'])
        && (SUBCOMMANDS.iter().chain(&USUAL_SUBCOMMANDS).any(is_near)
            || SUBCOMMANDS.iter().any(shares_start))
}

/// Returns the cluster whose backup is at `path`. Fails for any other non-empty file, which must
/// not be replaced.
fn earlier_backup(path: &Path) -> Result<Option<Digest>> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    ensure!(!metadata.is_dir(), "{} is a folder", path.display());
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    if metadata.len() == 0 {
        return Ok(None);
    }
    let (reader, _) = backup_file::BackupReader::open(path, None)
        .with_context(|| format!("{} exists, and was not replaced", path.display()))?;
    Ok(Some(reader.header.history.cluster()))
}

/// An earlier backup of that name stays until the new one has been verified.
async fn create(context: &CliContext, path: &Path) -> Result<()> {
    if let Some(word) = path.to_str().filter(|word| resembles_subcommand(word)) {
        bail!(
            "`troika backup` has no subcommand {word:?}, only verify and schedule. Scheduled backups \
             are files in each node's backups folder, and `troika events` names them. To write a \
             backup to a file of that name, give it as ./{word}"
        );
    }
    let mut admin = context.admin_client()?;
    earlier_backup(path)?;
    let dir = std::path::absolute(path)?.with_file_name("");
    let unwritable = || format!("cannot write {}", path.display());
    let mut temporary =
        tempfile::NamedTempFile::with_prefix_in(".troika-backup", &dir).with_context(unwritable)?;
    let (CommandResult::Backup { ticket, header }, mut agent) =
        admin.execute_with(async |_| Ok(AdminAction::Backup)).await?
    else {
        bail!("the connection to the node was lost before the backup began; run this again");
    };
    let mut body = agent.backup(&ticket).await?;
    while let Some(frame) =
        timeout(IDLE_TIMEOUT, body.frame()).await.context("the node stopped sending the backup")?
    {
        let frame = frame.context("the download was interrupted; run this again")?;
        temporary.write_all(&frame.into_data().unwrap_or_default()).with_context(unwritable)?;
    }
    temporary.as_file().sync_all().with_context(unwritable)?;
    let (summary, _) = backup_file::verify(temporary.path(), None)?;
    ensure!(
        summary.backup == header,
        "the node's agent sent a different backup than the one requested"
    );
    let earlier = earlier_backup(path)?;
    ensure!(
        earlier.is_none_or(|cluster| cluster == summary.cluster),
        "{} is a backup of another cluster, and was not replaced",
        path.display()
    );
    temporary.persist(path).with_context(unwritable)?;
    std::fs::File::open(dir)?.sync_all()?;
    let BackupSummary { time, bytes, threshold, .. } = &summary;
    let words = format!(
        "{} has the data as of {time}, in {}. {threshold} recovery shares are needed to open it.{}",
        path.display(),
        ByteSize(*bytes),
        if earlier.is_some() { " It replaces an earlier backup." } else { "" }
    );
    context.show(&summary, words)
}

fn verify(context: &CliContext, path: &Path) -> Result<()> {
    let paths = &context.share;
    let shares = (!paths.is_empty()).then(|| shares::combine(paths)).transpose()?;
    let (summary, _) = backup_file::verify(path, shares.as_ref())?;
    let expected = ClusterFile::load(&context.cluster).ok().and_then(|file| file.id);
    let BackupSummary { cluster, node, time, threshold, entries, .. } = &summary;
    let name = hex::encode(&cluster.0[..8]);
    let rest = match (entries, expected) {
        (Some(entries), _) => format!("Its {entries} entries decrypt."),
        (None, Some(expected)) => {
            ensure!(expected == *cluster, "it is signed by cluster {name}, which is not the one in {}", context.cluster.display());
            format!("Decryption was not checked: pass {threshold} shares with --share.")
        }
        (None, None) => "Whether this is your cluster was not checked: pass its file with --cluster, or its shares with --share.".to_owned(),
    };
    let words =
        format!("The backup is intact. Node {node} of cluster {name} signed it at {time}. {rest}");
    context.show(&summary, words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistyped_subcommands_are_distinguished_from_file_names() {
        let words =
            "list LIST lsit lst ls lists verfy veirfy ver verification shedule sched hlep restore";
        for word in words.split(' ') {
            assert!(resembles_subcommand(word), "{word}");
        }
        for name in
            "./list list.bak /tmp/verify file backup nightly monday b1 2030-01-01".split(' ')
        {
            assert!(!resembles_subcommand(name), "{name}");
        }
    }
}
