//! The agent's requests to a running node. An inner error is a rejection by the node.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::try_unfold;
use troika_api::{Blob, Collateral, CommandErrorKind, Metrics, NodeInfo, PublicKey, SealedCommand};
use troika_control::messages::{AgentRequest, AgentSecret, CompartmentReply};

use crate::compartment::CompartmentHandle;

const UNEXPECTED_REPLY: &str = "the node sent an unexpected reply";

pub struct NodeHandle(pub Rc<CompartmentHandle>);

/// The node of the latest incarnation, once it has started.
pub type CurrentNode = Rc<RefCell<Option<Rc<NodeHandle>>>>;

impl NodeHandle {
    pub async fn describe(&self) -> Result<NodeInfo> {
        match self.request(AgentRequest::Describe).await? {
            CompartmentReply::Node(info) => Ok(*info),
            _ => bail!(UNEXPECTED_REPLY),
        }
    }

    pub async fn claim(&self, administrator: PublicKey) -> Result<Result<(), String>> {
        Ok(self.0.request(AgentRequest::Claim(administrator)).await?.map(drop))
    }

    pub async fn send_command(
        &self,
        command: SealedCommand,
        secret: Option<AgentSecret>,
    ) -> Result<Result<(Blob, Option<CommandErrorKind>), String>> {
        match self.0.request(AgentRequest::SealedCommand(command, secret)).await? {
            Ok(CompartmentReply::SealedCommand(sealed, kind)) => Ok(Ok((sealed, kind))),
            Ok(_) => bail!(UNEXPECTED_REPLY),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Returns the collateral alarm, if one is still raised.
    pub async fn offer_collateral(
        &self,
        fetched: Result<Collateral, String>,
    ) -> Result<Option<String>> {
        match self.request(AgentRequest::Collateral(fetched)).await? {
            CompartmentReply::Collateral { alarm } => Ok(alarm),
            _ => bail!(UNEXPECTED_REPLY),
        }
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let CompartmentReply::Metrics(metrics) = self.request(AgentRequest::Metrics).await? else {
            bail!(UNEXPECTED_REPLY)
        };
        Ok(*metrics)
    }

    pub async fn challenge(&self, token: &str) -> Result<String> {
        self.request_text(AgentRequest::Challenge(token.to_owned())).await
    }

    /// Returns the backup's ticket.
    pub async fn begin_scheduled_backup(&self) -> Result<String> {
        self.request_text(AgentRequest::ScheduledBackup).await
    }

    pub fn backup(self: Rc<Self>, ticket: String) -> impl Stream<Item = Result<Bytes>> {
        try_unfold(Some((self, ticket)), async |rest| {
            let Some((node, ticket)) = rest else { return Ok(None) };
            let CompartmentReply::BackupBytes { bytes, are_last } =
                node.request(AgentRequest::BackupBytes(ticket.clone())).await?
            else {
                bail!(UNEXPECTED_REPLY)
            };
            Ok(Some((bytes.0.into(), (!are_last).then_some((node, ticket)))))
        })
    }

    async fn request_text(&self, request: AgentRequest) -> Result<String> {
        let CompartmentReply::Text(text) = self.request(request).await? else {
            bail!(UNEXPECTED_REPLY)
        };
        Ok(text)
    }

    async fn request(&self, request: AgentRequest) -> Result<CompartmentReply> {
        self.0.request(request).await?.map_err(|refusal| anyhow!(refusal))
    }
}
