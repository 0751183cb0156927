//! `troika restore`. The backup is opened here, and its pieces go encrypted to a new cluster.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::Args;
use indicatif::ProgressBar;
use troika_api::backup::Preface;
use troika_api::{Action, Blob, CommandResult};
use troika_operations::admin::IMPORT_BYTES_MAX;
use troika_wire::export::Entry;

use crate::admin_client::{AdminClient, is_final};
use crate::agent::Agent;
use crate::backup_file::{self, Reader};
use crate::formation::{self, Spec};
use crate::setting::Setting;
use crate::shares;

const PIECES_PER_COMMAND: usize = 8;
/// What an entry takes besides its key and value.
const ENTRY_BYTES: usize = 16;
const ATTEMPTS: usize = 5;

#[derive(Args)]
pub struct Arguments {
    /// The backup
    file: PathBuf,
    /// The new cluster, as for `troika apply`
    #[arg(long, value_name = "FILE")]
    into: PathBuf,
    /// Keep etcd's revision and history as in the backup. Clients that have seen later ones then miss writes
    #[arg(long)]
    keep_revision: bool,
}

/// The same backup always gives the same pieces, so a second run goes on where the first ended.
struct Loader<'a> {
    steward: &'a mut AdminClient,
    agent: Agent,
    /// The number of the first of `pieces`, and of the one that the cluster wants.
    first: u64,
    wanted: u64,
    pieces: Vec<Blob>,
}

pub async fn run(setting: &Setting<'_>, arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { file, into, keep_revision } = arguments;
    let (spec, shares) = (Spec::load(&into)?, shares::combine(&setting.flags.share)?);
    let (summary, preface) = backup_file::verify(&file, Some(&shares))?;
    let Preface { inheritance, possessions } = preface.context("the backup has no preface")?;
    let mut steward = formation::create(setting, &spec, true, Some(Blob::of(&inheritance))).await?;
    steward.examiner = Some(setting.verifier.clone());
    let advice = format!(
        "the cluster in {} does not wait for this backup; name a new file with --cluster, and blank nodes",
        steward.path.display()
    );
    for node in &spec.nodes {
        if let Ok(agent) = Agent::reach(&node.console()?).await {
            steward.check(&agent).context(advice.clone())?;
        }
    }
    let seen = steward.await_quorum().await?;
    ensure!(seen.cluster.restoring == Some(inheritance.backup), advice);

    let (mut reader, _) = Reader::open(&file, Some(&shares))?;
    ensure!(reader.header.digest() == inheritance.backup, "the backup has changed meanwhile");
    let mut loader = Loader {
        steward: &mut steward,
        agent: seen.agent,
        first: 0,
        wanted: 0,
        pieces: Vec::new(),
    };
    let progress = ProgressBar::new(summary.entries.unwrap_or_default());
    while let Some(entries) = reader.next_entries()? {
        progress.inc(entries.len() as u64);
        loader.pieces.extend(cut(entries).iter().map(Blob::of));
        if loader.pieces.len() >= PIECES_PER_COMMAND {
            loader.flush().await?;
        }
    }
    loader.pieces.push(Blob::of(&Vec::<Entry>::new()));
    loader.flush().await?;
    progress.finish_and_clear();

    let pieces = loader.first;
    steward.order(Action::FinishRestore { pieces, possessions, keep_revision }).await?;
    steward.settle(0).await?;
    super::cluster::finish(setting, &mut steward, &spec, true).await
}

impl Loader<'_> {
    async fn flush(&mut self) -> anyhow::Result<()> {
        for pieces in std::mem::take(&mut self.pieces).chunks(PIECES_PER_COMMAND) {
            let end = self.first + pieces.len() as u64;
            if self.wanted < end {
                self.wanted = self.send(pieces).await?;
                ensure!(self.wanted >= end, "the cluster does not take the backup's pieces");
            }
            self.first = end;
        }
        Ok(())
    }

    async fn send(&mut self, pieces: &[Blob]) -> anyhow::Result<u64> {
        let signed =
            self.steward.sign(0, Action::Restore { first: self.first, pieces: pieces.into() })?;
        for attempt in 1.. {
            match self.agent.send(&signed).await {
                Ok(CommandResult::Restoring { next }) => return Ok(next),
                Ok(_) => break,
                Err(error) if is_final(&error) || attempt == ATTEMPTS => return Err(error),
                Err(_) => self.agent = self.steward.await_quorum().await?.agent,
            }
        }
        bail!("the node's answer does not fit")
    }
}

/// Into pieces that each fit in one request.
fn cut(entries: Vec<Entry>) -> Vec<Vec<Entry>> {
    let (mut pieces, mut room) = (Vec::<Vec<Entry>>::new(), 0);
    for Entry { key, mut value, mut continues } in entries {
        loop {
            let overhead = key.len() + ENTRY_BYTES;
            if overhead + value.len() > room {
                pieces.push(Vec::new());
                room = IMPORT_BYTES_MAX;
            }
            let part = value.split_to(value.len().min(room.saturating_sub(overhead).max(1)));
            room = room.saturating_sub(overhead + part.len());
            pieces.last_mut().into_iter().for_each(|piece| {
                piece.push(Entry { key: key.clone(), value: part.clone(), continues })
            });
            continues = true;
            if value.is_empty() {
                break;
            }
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn values_of_any_length_are_cut_into_pieces_that_fit_and_join_again() {
        let lengths = [0, 1, IMPORT_BYTES_MAX - 17, 0, IMPORT_BYTES_MAX, 5, 3 * IMPORT_BYTES_MAX];
        let values: BTreeMap<u8, Vec<u8>> = (0..)
            .zip(lengths)
            .map(|(key, length)| (key, (0..length).map(|at| at as u8).collect()))
            .collect();
        let entry = |(key, value): (&u8, &Vec<u8>)| Entry {
            key: vec![*key].into(),
            value: value.clone().into(),
            continues: false,
        };
        let mut joined = BTreeMap::<u8, Vec<u8>>::new();
        for piece in cut(values.iter().map(entry).collect()) {
            assert!(Blob::of(&piece).0.len() <= IMPORT_BYTES_MAX);
            for Entry { key, value, continues } in piece {
                assert_eq!(continues, joined.contains_key(&key[0]));
                joined.entry(key[0]).or_default().extend(value);
            }
        }
        assert!(joined == values);
    }
}
