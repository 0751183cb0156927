//! Queues the agent's requests for the admin service, which runs on Troxy's thread, and handles
//! them.

use std::rc::Rc;

use anyhow::{Context, anyhow, bail};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use troika_api::{Blob, Metrics};
use troika_control::messages::{AgentRequest, CompartmentReply};
use troika_runtime::agent::Responder;

use crate::{AdminService, unsealing};

/// The limit on queued requests, and also on running ones.
const REQUESTS_MAX: usize = 256;

pub struct AgentRequestSender(mpsc::Sender<(AgentRequest, Responder)>);

pub struct AgentRequestQueue(mpsc::Receiver<(AgentRequest, Responder)>);

impl AgentRequestSender {
    pub fn new() -> (Self, AgentRequestQueue) {
        let (sender, receiver) = mpsc::channel(REQUESTS_MAX);
        (Self(sender), AgentRequestQueue(receiver))
    }

    pub fn send(&self, request: AgentRequest, asker: Responder) {
        if let Err(refused) = self.0.try_send((request, asker)) {
            refused.into_inner().1.reply(Err(anyhow!("the node is too busy")));
        }
    }
}

impl AgentRequestQueue {
    pub(crate) async fn run(mut self, service: Rc<AdminService>) -> anyhow::Result<()> {
        let permits = std::sync::Arc::new(tokio::sync::Semaphore::new(REQUESTS_MAX));
        while let Some((request, asker)) = self.0.recv().await {
            let (service, permit) = (service.clone(), permits.clone().acquire_owned().await?);
            spawn_local(async move {
                asker.reply(service.handle_agent_request(request).await);
                drop(permit);
            });
        }
        Ok(())
    }
}

impl AdminService {
    async fn handle_agent_request(
        &self,
        request: AgentRequest,
    ) -> anyhow::Result<CompartmentReply> {
        Ok(match request {
            AgentRequest::SealedCommand(sealed_command, secret) => {
                let (signed, session_key) = unsealing::open(&self.keystore, &sealed_command)?;
                let outcome = async { self.execute(&signed?, secret).await };
                unsealing::seal_reply(&session_key, outcome.await)?
            }
            AgentRequest::Metrics => CompartmentReply::Metrics(Box::new(self.metrics()?)),
            AgentRequest::Challenge(token) => {
                let acme = self.refresh_config().await?.tls_and_backup.acme;
                let mut challenges = acme.into_iter().flat_map(|acme| acme.challenges);
                let found = challenges.find(|(one, _)| *one == token);
                CompartmentReply::Text(found.context("there is no such challenge")?.1)
            }
            AgentRequest::ScheduledBackup => {
                CompartmentReply::Text(self.begin_scheduled_backup().await?)
            }
            AgentRequest::BackupBytes(ticket) => {
                let (bytes, are_last) = self.backup_bytes(&ticket).await?;
                CompartmentReply::BackupBytes { bytes: Blob(bytes), are_last }
            }
            AgentRequest::Describe | AgentRequest::Claim(_) | AgentRequest::Collateral(_) => {
                bail!("the admin service does not handle this request")
            }
        })
    }

    fn metrics(&self) -> anyhow::Result<Metrics> {
        let (config, (traffic, (fast_reads, ordered_reads), cache)) =
            (self.known_config(), self.gateway.load());
        let tls_and_backup = config.tls_and_backup;
        Ok(Metrics {
            status: self.gateway.status()?,
            nodes: self.member.term.nodes.len(),
            quorum: self
                .member
                .member_keys
                .protocol()
                .ordering_quorum(self.member.term.nodes.len()),
            level: config.level,
            traffic,
            clients: self.gateway.client_load(),
            fast_reads,
            ordered_reads,
            view_changes: self.event_recorder.borrow().view_changes,
            cache,
            certificate_not_after: tls_and_backup.certificate.map(|(summary, _)| summary.not_after),
            acme_fails: tls_and_backup.acme.is_some_and(|acme| acme.failure.is_some()),
            schedule: tls_and_backup.schedule,
        })
    }
}
