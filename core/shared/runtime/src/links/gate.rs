//! How links on any thread reach the one judge of evidence, in the trusted part.

use anyhow::{Context, bail};
use tokio::sync::{mpsc, oneshot};
use troika_control::Evidence;
use troika_control::start_config::{AttestationRequest, AttestationResult, Verdict};
use troika_wire::NodeId;

use crate::channels::LocalChannel;

const WAITING_MAX: usize = 64;

type Asked = (AttestationRequest, oneshot::Sender<AttestationResult>);

#[derive(Clone)]
pub struct Gate {
    judge: mpsc::Sender<Asked>,
    is_off_record: bool,
}

pub struct Inquiries(mpsc::Receiver<Asked>);

impl Gate {
    pub fn new() -> (Self, Inquiries) {
        let (judge, receiver) = mpsc::channel(WAITING_MAX);
        (Self { judge, is_off_record: false }, Inquiries(receiver))
    }

    /// See [`AttestationRequest::off_record`].
    #[must_use]
    pub fn off_record(&self) -> Self {
        Self { is_off_record: true, ..self.clone() }
    }

    pub async fn ask(&self, inquiry: AttestationRequest) -> anyhow::Result<AttestationResult> {
        let inquiry = if self.is_off_record { inquiry.off_record() } else { Some(inquiry) };
        let Some(inquiry) = inquiry else { return Ok(AttestationResult::Noted) };
        let (sender, finding) = oneshot::channel();
        self.judge.send((inquiry, sender)).await.ok();
        finding.await.context("the trusted part has ended")
    }

    pub(super) async fn address(&self, peer: NodeId) -> anyhow::Result<String> {
        match self.ask(AttestationRequest::Address(peer)).await? {
            AttestationResult::Address(Some(address)) => Ok(address),
            _ => bail!("node {peer}, which has no address"),
        }
    }

    pub(super) async fn own_evidence(&self) -> anyhow::Result<Box<Evidence>> {
        match self.ask(AttestationRequest::OwnEvidence).await? {
            AttestationResult::OwnEvidence(evidence) => Ok(evidence),
            _ => bail!("the trusted part gave no evidence"),
        }
    }

    pub(super) async fn examine(
        &self,
        peer: NodeId,
        evidence: Box<Evidence>,
    ) -> anyhow::Result<Verdict> {
        match self.ask(AttestationRequest::Examine(peer, evidence)).await? {
            AttestationResult::Examined(verdict) => Ok(verdict),
            _ => bail!("the trusted part gave no verdict"),
        }
    }
}

impl Inquiries {
    /// To the trusted part at the other end of the duct.
    pub async fn pass_on(self, mut duct: LocalChannel) -> anyhow::Result<()> {
        let ask = async |inquiry| {
            duct.send(&inquiry).await?;
            duct.receive().await
        };
        self.answer(ask).await
    }

    pub async fn answer(
        mut self,
        mut find: impl AsyncFnMut(AttestationRequest) -> anyhow::Result<AttestationResult>,
    ) -> anyhow::Result<()> {
        while let Some((inquiry, asker)) = self.0.recv().await {
            asker.send(find(inquiry).await?).ok();
        }
        Ok(())
    }
}
