//! Queues the agent's requests for the admin service, which runs on Troxy's thread, and handles
//! them.

use std::rc::Rc;

use anyhow::{anyhow, bail};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use troika_api::Blob;
use troika_control::messages::{AgentRequest, CompartmentReply};
use troika_runtime::agent::Responder;

use super::AdminDriver;
use crate::{AdminInput, unsealing};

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
    pub(super) async fn run(mut self, driver: Rc<AdminDriver>) -> anyhow::Result<()> {
        let permits = std::sync::Arc::new(tokio::sync::Semaphore::new(REQUESTS_MAX));
        while let Some((request, asker)) = self.0.recv().await {
            let (driver, permit) = (driver.clone(), permits.clone().acquire_owned().await?);
            spawn_local(async move {
                asker.reply(driver.handle_request(request).await);
                drop(permit);
            });
        }
        Ok(())
    }
}

impl AdminDriver {
    async fn handle_request(&self, request: AgentRequest) -> anyhow::Result<CompartmentReply> {
        Ok(match request {
            AgentRequest::SealedCommand(sealed_command, secret) => {
                let (signed, session_key) = unsealing::open(&self.keystore, &sealed_command)?;
                let outcome = async {
                    let signed = signed?;
                    self.call(|reply| AdminInput::Command(signed, secret, reply)).await
                };
                unsealing::seal_reply(&session_key, outcome.await)?
            }
            AgentRequest::Metrics => CompartmentReply::Metrics(Box::new(self.metrics()?)),
            AgentRequest::Challenge(token) => CompartmentReply::Text(
                self.call(|reply| AdminInput::Challenge(token, reply)).await?,
            ),
            AgentRequest::ScheduledBackup => {
                CompartmentReply::Text(self.call(AdminInput::ScheduledBackup).await?)
            }
            AgentRequest::BackupBytes(ticket) => {
                let (bytes, are_last) =
                    self.call(|reply| AdminInput::BackupBytes(ticket, reply)).await?;
                CompartmentReply::BackupBytes { bytes: Blob(bytes), are_last }
            }
            AgentRequest::DiskSpace(disk) => {
                self.update_storage(disk).await?;
                CompartmentReply::Done
            }
            AgentRequest::Describe | AgentRequest::Claim(_) | AgentRequest::Collateral(_) => {
                bail!("the admin service does not handle this request")
            }
        })
    }
}
