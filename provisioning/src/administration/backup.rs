//! `troika backup`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::timeout;
use troika_api::{Action, CommandResult, Schedule};
use troika_wire::Digest;

use crate::backup_file::{self, Summary};
use crate::setting::Setting;
use crate::{ClusterFile, shares};

const SILENCE_MAX: Duration = Duration::from_secs(60);
const SUBCOMMANDS: [&str; 3] = ["verify", "schedule", "help"];
/// What other tools call their subcommands.
const USUAL_SUBCOMMANDS: [&str; 30] = [
    "list", "ls", "show", "status", "info", "get", "inspect", "describe", "check", "test",
    "create", "new", "add", "make", "take", "save", "run", "start", "now", "export", "download",
    "restore", "import", "delete", "remove", "rm", "prune", "stop", "cancel", "off",
];

#[derive(Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Arguments {
    /// Where to write a backup, while the cluster serves. It replaces only a backup of this cluster
    #[arg(required = true)]
    file: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Check that a backup is whole and genuine. With --share, also that it decrypts
    Verify { file: PathBuf },
    /// Have each node keep backups in its folder
    Schedule {
        /// Such as 6h or 1day
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, required_unless_present = "off")]
        every: Option<Duration>,
        /// How many to keep
        #[arg(long, value_name = "N", default_value_t = 7)]
        keep: u16,
        /// End the schedule, and keep the files
        #[arg(long, conflicts_with = "every")]
        off: bool,
    },
}

pub async fn run(
    setting: &Setting<'_>,
    Arguments { file, command }: Arguments,
) -> anyhow::Result<()> {
    match (file, command) {
        (Some(file), None) => take(setting, &file).await,
        (None, Some(Command::Verify { file })) => verify(setting, &file),
        (None, Some(Command::Schedule { every, keep, .. })) => {
            let schedule = every.map(|every| Schedule { every_seconds: every.as_secs(), keep });
            setting.steward()?.order(Action::SetSchedule(schedule)).await?;
            let words = every.map_or("No backups are scheduled.".to_owned(), |every| {
                format!(
                    "Each node writes a backup every {}, and keeps the last {keep}.",
                    humantime::format_duration(every)
                )
            });
            setting.show(&json!({ "schedule": schedule }), words)
        }
        _ => bail!("give either a file or a subcommand"),
    }
}

/// Whether it is a bare word that begins a subcommand, or is a typing error away from one.
fn resembles_subcommand(word: &str) -> bool {
    let word = word.to_lowercase();
    let is_near = |name: &&str| strsim::osa_distance(&word, name) <= name.len() / 3;
    let shares_start = |name: &&str| name.starts_with(&word) || word.starts_with(&name[..4]);
    !word.contains(['.', '/'])
        && (SUBCOMMANDS.iter().chain(&USUAL_SUBCOMMANDS).any(is_near)
            || SUBCOMMANDS.iter().any(shares_start))
}

/// The cluster whose backup is at `path`. Any other file with contents must not be replaced.
fn earlier_backup(path: &Path) -> anyhow::Result<Option<Digest>> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    ensure!(!metadata.is_dir(), "{} is a folder", path.display());
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    if metadata.len() == 0 {
        return Ok(None);
    }
    let (reader, _) = backup_file::Reader::open(path, None)
        .with_context(|| format!("{} exists, and was not replaced", path.display()))?;
    Ok(Some(reader.header.lineage.cluster()))
}

/// An earlier backup of that name stays until the new one has been verified.
async fn take(setting: &Setting<'_>, path: &Path) -> anyhow::Result<()> {
    if let Some(word) = path.to_str().filter(|word| resembles_subcommand(word)) {
        bail!(
            "`troika backup` has no subcommand {word:?}, only verify and schedule. Scheduled backups \
             are files in each node's backups folder, and `troika events` names them. To write a \
             backup to a file of that name, give it as ./{word}"
        );
    }
    let mut steward = setting.steward()?;
    earlier_backup(path)?;
    let dir = std::path::absolute(path)?.with_file_name("");
    let unwritable = || format!("cannot write {}", path.display());
    let mut draft =
        tempfile::NamedTempFile::with_prefix_in(".troika-backup", &dir).with_context(unwritable)?;
    let (CommandResult::Backup { ticket, header }, mut agent) =
        steward.change(async |_| Ok(Action::Backup)).await?
    else {
        bail!("the node was lost before the backup began; run this again");
    };
    let mut body = agent.backup(&ticket).await?;
    while let Some(frame) =
        timeout(SILENCE_MAX, body.frame()).await.context("the node has gone silent")?
    {
        let frame = frame.context("the backup broke off; run this again")?;
        draft.write_all(&frame.into_data().unwrap_or_default()).with_context(unwritable)?;
    }
    draft.as_file().sync_all().with_context(unwritable)?;
    let (summary, _) = backup_file::verify(draft.path(), None)?;
    ensure!(summary.backup == header, "the node's agent sent another backup");
    let earlier = earlier_backup(path)?;
    ensure!(
        earlier.is_none_or(|cluster| cluster == summary.cluster),
        "{} is a backup of another cluster, and was not replaced",
        path.display()
    );
    draft.persist(path).with_context(unwritable)?;
    std::fs::File::open(dir)?.sync_all()?;
    let Summary { time, bytes, threshold, .. } = &summary;
    let words = format!(
        "{} has the data as of {time}, in {}. It takes {threshold} recovery shares to open.{}",
        path.display(),
        ByteSize(*bytes),
        if earlier.is_some() { " It replaces an earlier backup." } else { "" }
    );
    setting.show(&summary, words)
}

fn verify(setting: &Setting<'_>, path: &Path) -> anyhow::Result<()> {
    let shares = (!setting.flags.share.is_empty())
        .then(|| shares::combine(&setting.flags.share))
        .transpose()?;
    let (summary, _) = backup_file::verify(path, shares.as_ref())?;
    let expected = ClusterFile::load(&setting.flags.cluster).ok().and_then(|file| file.id);
    let Summary { cluster, node, time, threshold, entries, .. } = &summary;
    let name = hex::encode(&cluster.0[..8]);
    let rest = match (entries, expected) {
        (Some(entries), _) => format!("Its {entries} entries decrypt."),
        (None, Some(expected)) => {
            ensure!(expected == *cluster, "it is signed by cluster {name}, which is not the one in {}", setting.flags.cluster.display());
            format!("With {threshold} shares, its decryption is checked too.")
        }
        (None, None) => "Nothing here says that this is your cluster: give its file with --cluster, or its shares.".to_owned(),
    };
    setting.show(
        &summary,
        format_args!(
            "The backup is whole. Node {node} of cluster {name} signed it at {time}. {rest}"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subcommand_is_told_from_a_file_name() {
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
