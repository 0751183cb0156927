//! What the agent can ask of a running node. An inner error is the node's refusal.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::try_unfold;
use troika_api::{Blob, Collateral, CommandErrorKind, Metrics, NodeInfo, PublicKey, SealedCommand};
use troika_control::messages::{AgentSecret, Reply, Request};

use crate::compartment::Line;

const UNFITTING: &str = "the node's reply does not fit";

pub struct Node(pub Rc<Line>);

/// Of the latest start.
pub type Latest = Rc<RefCell<Option<Rc<Node>>>>;

impl Node {
    pub async fn describe(&self) -> anyhow::Result<NodeInfo> {
        let Reply::Node(info) = self.ask(Request::Describe).await? else { bail!(UNFITTING) };
        Ok(*info)
    }

    pub async fn claim(&self, administrator: PublicKey) -> anyhow::Result<Result<(), String>> {
        Ok(self.0.ask(Request::Claim(administrator)).await?.map(drop))
    }

    pub async fn deliver(
        &self,
        letter: SealedCommand,
        secret: Option<AgentSecret>,
    ) -> anyhow::Result<Result<(Blob, Option<CommandErrorKind>), String>> {
        match self.0.ask(Request::SealedCommand(letter, secret)).await? {
            Ok(Reply::SealedCommand(sealed, kind)) => Ok(Ok((sealed, kind))),
            Ok(_) => bail!(UNFITTING),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Returns the alarm that remains.
    pub async fn offer_collateral(
        &self,
        fetched: Result<Collateral, String>,
    ) -> anyhow::Result<Option<String>> {
        let Reply::Collateral { alarm } = self.ask(Request::Collateral(fetched)).await? else {
            bail!(UNFITTING)
        };
        Ok(alarm)
    }

    pub async fn figures(&self) -> anyhow::Result<Metrics> {
        let Reply::Metrics(figures) = self.ask(Request::Metrics).await? else { bail!(UNFITTING) };
        Ok(*figures)
    }

    pub async fn challenge(&self, token: &str) -> anyhow::Result<String> {
        self.text(Request::Challenge(token.to_owned())).await
    }

    /// Returns its ticket.
    pub async fn begin_scheduled_backup(&self) -> anyhow::Result<String> {
        self.text(Request::ScheduledBackup).await
    }

    pub fn backup(self: Rc<Self>, ticket: String) -> impl Stream<Item = anyhow::Result<Bytes>> {
        try_unfold(Some((self, ticket)), async |rest| {
            let Some((node, ticket)) = rest else { return Ok(None) };
            let Reply::BackupBytes { bytes, are_last } =
                node.ask(Request::BackupBytes(ticket.clone())).await?
            else {
                bail!(UNFITTING)
            };
            Ok(Some((bytes.0.into(), (!are_last).then_some((node, ticket)))))
        })
    }

    async fn text(&self, request: Request) -> anyhow::Result<String> {
        let Reply::Text(text) = self.ask(request).await? else { bail!(UNFITTING) };
        Ok(text)
    }

    async fn ask(&self, request: Request) -> anyhow::Result<Reply> {
        self.0.ask(request).await?.map_err(|refusal| anyhow!(refusal))
    }
}
