//! How the agent's requests reach the office, which shares Troxy's thread.

use std::rc::Rc;

use anyhow::{Context, anyhow, bail};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use troika_api::{Blob, Metrics};
use troika_control::messages::{Reply, Request};
use troika_runtime::agent::Asker;

use crate::{AdminService, unsealing};

/// Waiting or under way.
const ERRANDS_MAX: usize = 256;

pub struct Counter(mpsc::Sender<(Request, Asker)>);

pub struct Errands(mpsc::Receiver<(Request, Asker)>);

impl Counter {
    pub fn new() -> (Self, Errands) {
        let (sender, receiver) = mpsc::channel(ERRANDS_MAX);
        (Self(sender), Errands(receiver))
    }

    pub fn hand_in(&self, request: Request, asker: Asker) {
        if let Err(refused) = self.0.try_send((request, asker)) {
            refused.into_inner().1.reply(Err(anyhow!("the node is too busy")));
        }
    }
}

impl Errands {
    pub(crate) async fn run(mut self, office: Rc<AdminService>) -> anyhow::Result<()> {
        let turns = std::sync::Arc::new(tokio::sync::Semaphore::new(ERRANDS_MAX));
        while let Some((request, asker)) = self.0.recv().await {
            let (office, turn) = (office.clone(), turns.clone().acquire_owned().await?);
            spawn_local(async move {
                asker.reply(office.answer(request).await);
                drop(turn);
            });
        }
        Ok(())
    }
}

impl AdminService {
    async fn answer(&self, request: Request) -> anyhow::Result<Reply> {
        Ok(match request {
            Request::SealedCommand(letter, secret) => {
                let (signed, correspondence) = unsealing::open(&self.keeper, &letter)?;
                let outcome = async { self.obey(&signed?, secret).await };
                unsealing::close(&correspondence, outcome.await)?
            }
            Request::Metrics => Reply::Metrics(Box::new(self.figures()?)),
            Request::Challenge(token) => {
                let acme = self.follow().await?.possessions.acme;
                let mut challenges = acme.into_iter().flat_map(|acme| acme.challenges);
                let found = challenges.find(|(one, _)| *one == token);
                Reply::Text(found.context("there is no such challenge")?.1)
            }
            Request::ScheduledBackup => Reply::Text(self.begin_scheduled_backup().await?),
            Request::BackupBytes(ticket) => {
                let (bytes, are_last) = self.backup_bytes(&ticket).await?;
                Reply::BackupBytes { bytes: Blob(bytes), are_last }
            }
            Request::Describe | Request::Claim(_) | Request::Collateral(_) => {
                bail!("that is no errand")
            }
        })
    }

    fn figures(&self) -> anyhow::Result<Metrics> {
        let (government, (traffic, (fast_reads, ordered_reads), cache)) =
            (self.known(), self.standing.load());
        let possessions = government.possessions;
        Ok(Metrics {
            status: self.standing.status()?,
            nodes: self.member.term.nodes.len(),
            quorum: self.member.roster.protocol().ordering_quorum(self.member.term.nodes.len()),
            level: government.level,
            traffic,
            clients: self.standing.budget.load(),
            fast_reads,
            ordered_reads,
            view_changes: self.chronicle.borrow().view_changes,
            cache,
            certificate_not_after: possessions.certificate.map(|(summary, _)| summary.not_after),
            acme_fails: possessions.acme.is_some_and(|acme| acme.failure.is_some()),
            schedule: possessions.schedule,
        })
    }
}
