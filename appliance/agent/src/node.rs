//! The agent's requests to a running node.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::try_unfold;
use troika_api::{Collateral, DiskSpace, Metrics, NodeInfo};
use troika_control::messages::{AgentRequest, CompartmentReply};

use crate::compartment::CompartmentHandle;

pub const UNEXPECTED_REPLY: &str = "the node sent an unexpected reply";

#[derive(Clone)]
pub struct NodeHandle(pub Rc<CompartmentHandle>);

/// The node of the latest incarnation, once it has started.
pub type CurrentNode = Rc<RefCell<Option<NodeHandle>>>;

impl NodeHandle {
    pub async fn describe(&self) -> Result<NodeInfo> {
        match self.request(AgentRequest::Describe).await? {
            CompartmentReply::Node(info) => Ok(*info),
            _ => bail!(UNEXPECTED_REPLY),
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

    pub async fn report_disk_space(&self, disk: DiskSpace) -> Result<()> {
        self.request(AgentRequest::DiskSpace(disk)).await.map(drop)
    }

    pub fn backup(self, ticket: String) -> impl Stream<Item = Result<Bytes>> {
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

    pub async fn request_text(&self, request: AgentRequest) -> Result<String> {
        let CompartmentReply::Text(text) = self.request(request).await? else {
            bail!(UNEXPECTED_REPLY)
        };
        Ok(text)
    }

    async fn request(&self, request: AgentRequest) -> Result<CompartmentReply> {
        self.0.request(request).await?.map_err(|refusal| anyhow!(refusal))
    }
}
