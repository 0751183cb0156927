//! `troika restore`: decrypts a backup on this machine, and sends it to a new cluster in encrypted
//! chunks.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::ProgressBar;
use troika_api::backup::Preface;
use troika_api::{AdminAction, Blob, CommandResult};
use troika_operations::admin::IMPORT_BYTES_MAX;
use troika_wire::export::ExportEntry;

use crate::backup_file::{self, BackupReader};
use crate::membership::{self, SpecFile};
use crate::{AdminClient, AgentClient, CliContext, is_rejected, shares};

const CHUNKS_PER_COMMAND: usize = 8;
/// An entry's encoded size, not counting its key and value.
const ENTRY_BYTES: usize = 16;
const ATTEMPTS: usize = 5;

#[derive(Args)]
pub struct RestoreArgs {
    /// The backup file
    file: PathBuf,
    /// The file that describes the new cluster, as for `troika apply`
    #[arg(long, value_name = "FILE")]
    into: PathBuf,
    /// Keep etcd's revision and history as in the backup. Clients that have seen later revisions
    /// will then miss writes
    #[arg(long)]
    keep_revision: bool,
}

/// A backup always splits into the same chunks, so a second run resumes where the first stopped.
struct Loader {
    admin: AdminClient,
    agent: AgentClient,
    /// The number of the first chunk in `chunks`, and of the next chunk that the cluster expects.
    first: u64,
    wanted: u64,
    chunks: Vec<Blob>,
}

pub async fn run(context: &CliContext, arguments: RestoreArgs) -> Result<()> {
    let RestoreArgs { file, into, keep_revision } = arguments;
    let (spec, shares) = (SpecFile::load(&into)?, shares::combine(&context.share)?);
    let (summary, preface) = backup_file::verify(&file, Some(&shares))?;
    let Preface { restore_keys, tls_and_backup_config: tls_and_backup } =
        preface.context("the backup has no preface")?;
    let mut admin =
        membership::create(context, &spec, true, Some(Blob::encode(&restore_keys))).await?;
    admin.verifier = Some(context.verifier.clone());
    let advice = format!(
        "the cluster in {} does not wait for this backup; name a new file with --cluster, and blank nodes",
        admin.path.display()
    );
    for node in &spec.nodes {
        if let Ok(agent) = AgentClient::connect(&node.console()?).await {
            admin.verify_member(&agent).context(advice.clone())?;
        }
    }
    let seen = admin.await_quorum().await?;
    ensure!(seen.cluster.restoring == Some(restore_keys.backup), advice);

    let (mut reader, _) = BackupReader::open(&file, Some(&shares))?;
    ensure!(
        reader.header.digest() == restore_keys.backup,
        "the backup file changed while it was being read"
    );
    let mut loader = Loader { admin, agent: seen.agent, first: 0, wanted: 0, chunks: Vec::new() };
    let progress = ProgressBar::new(summary.entries.unwrap_or_default());
    while let Some(entries) = reader.next_entries()? {
        progress.inc(entries.len() as u64);
        loader.chunks.extend(split_into_chunks(entries).iter().map(Blob::encode));
        if loader.chunks.len() >= CHUNKS_PER_COMMAND {
            loader.flush().await?;
        }
    }
    loader.chunks.push(Blob::encode(&Vec::<ExportEntry>::new()));
    loader.flush().await?;
    progress.finish_and_clear();

    let Loader { mut admin, first: pieces, .. } = loader;
    admin.execute(AdminAction::FinishRestore { pieces, tls_and_backup, keep_revision }).await?;
    admin.await_all_voting(0).await?;
    crate::print_note(format_args!("Restored the backup of {}.", summary.time));
    super::cluster::finish(context, &mut admin, &spec, true).await
}

impl Loader {
    async fn flush(&mut self) -> Result<()> {
        for chunks in std::mem::take(&mut self.chunks).chunks(CHUNKS_PER_COMMAND) {
            let end = self.first + chunks.len() as u64;
            if self.wanted < end {
                self.wanted = self.send(chunks).await?;
                ensure!(self.wanted >= end, "the cluster did not accept the backup's data");
            }
            self.first = end;
        }
        Ok(())
    }

    async fn send(&mut self, chunks: &[Blob]) -> Result<u64> {
        let action = AdminAction::Restore { first: self.first, pieces: chunks.into() };
        let signed = self.admin.sign(0, action)?;
        for attempt in 1.. {
            match self.agent.send(&signed).await {
                Ok(CommandResult::Restoring { next }) => return Ok(next),
                Ok(_) => break,
                Err(error) if is_rejected(&error) || attempt == ATTEMPTS => return Err(error),
                Err(_) => self.agent = self.admin.await_quorum().await?.agent,
            }
        }
        bail!("the node sent an unexpected response")
    }
}

/// Splits the entries into chunks that each fit in one request.
fn split_into_chunks(entries: Vec<ExportEntry>) -> Vec<Vec<ExportEntry>> {
    let (mut chunks, mut remaining) = (Vec::<Vec<ExportEntry>>::new(), 0);
    for ExportEntry { key, mut value, mut continues } in entries {
        loop {
            let overhead = key.len() + ENTRY_BYTES;
            if overhead + value.len() > remaining {
                chunks.push(Vec::new());
                remaining = IMPORT_BYTES_MAX;
            }
            let part = value.split_to(value.len().min(remaining.saturating_sub(overhead).max(1)));
            remaining = remaining.saturating_sub(overhead + part.len());
            if let Some(chunk) = chunks.last_mut() {
                chunk.push(ExportEntry { key: key.clone(), value: part, continues });
            }
            continues = true;
            if value.is_empty() {
                break;
            }
        }
    }
    chunks
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn values_of_any_length_split_into_bounded_chunks_and_reassemble() {
        let lengths = [0, 1, IMPORT_BYTES_MAX - 17, 0, IMPORT_BYTES_MAX, 5, 3 * IMPORT_BYTES_MAX];
        let values: BTreeMap<u8, Vec<u8>> = (0..)
            .zip(lengths)
            .map(|(key, length)| (key, (0..length).map(|at| at as u8).collect()))
            .collect();
        let entry = |(key, value): (&u8, &Vec<u8>)| ExportEntry {
            key: vec![*key].into(),
            value: value.clone().into(),
            continues: false,
        };
        let mut joined = BTreeMap::<u8, Vec<u8>>::new();
        for chunk in split_into_chunks(values.iter().map(entry).collect()) {
            assert!(Blob::encode(&chunk).0.len() <= IMPORT_BYTES_MAX);
            for ExportEntry { key, value, continues } in chunk {
                assert_eq!(continues, joined.contains_key(&key[0]));
                joined.entry(key[0]).or_default().extend(value);
            }
        }
        assert!(joined == values);
    }
}
