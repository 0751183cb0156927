//! Lets links on any thread send attestation requests to the verifier in the trusted part.

use anyhow::{Context, bail};
use tokio::sync::{mpsc, oneshot};
use troika_control::Evidence;
use troika_control::start_config::{AttestationRequest, AttestationResult, AttestationVerdict};
use troika_wire::NodeId;

const WAITING_MAX: usize = 64;

type PendingRequest = (AttestationRequest, oneshot::Sender<AttestationResult>);

#[derive(Clone)]
pub struct AttestationClient {
    requests: mpsc::Sender<PendingRequest>,
    is_unrecorded: bool,
}

pub struct AttestationRequests(mpsc::Receiver<PendingRequest>);

impl AttestationClient {
    pub(super) fn new() -> (Self, AttestationRequests) {
        let (requests, receiver) = mpsc::channel(WAITING_MAX);
        (Self { requests, is_unrecorded: false }, AttestationRequests(receiver))
    }

    /// See [`AttestationRequest::unrecorded`].
    #[must_use]
    pub fn unrecorded(&self) -> Self {
        Self { is_unrecorded: true, ..self.clone() }
    }

    pub async fn request(&self, request: AttestationRequest) -> anyhow::Result<AttestationResult> {
        let request = if self.is_unrecorded { request.unrecorded() } else { Some(request) };
        let Some(request) = request else { return Ok(AttestationResult::Recorded) };
        let (sender, result) = oneshot::channel();
        self.requests.send((request, sender)).await.ok();
        result.await.context("the trusted part has ended")
    }

    pub(super) async fn address(&self, peer: NodeId) -> anyhow::Result<String> {
        match self.request(AttestationRequest::Address(peer)).await? {
            AttestationResult::Address(Some(address)) => Ok(address),
            _ => bail!("node {peer}, which has no address"),
        }
    }

    pub(super) async fn own_evidence(&self) -> anyhow::Result<Box<Evidence>> {
        match self.request(AttestationRequest::OwnEvidence).await? {
            AttestationResult::OwnEvidence(evidence) => Ok(evidence),
            _ => bail!("the trusted part gave no evidence"),
        }
    }

    pub(super) async fn verify(
        &self,
        peer: NodeId,
        evidence: Box<Evidence>,
    ) -> anyhow::Result<AttestationVerdict> {
        match self.request(AttestationRequest::Verify(peer, evidence)).await? {
            AttestationResult::Verified(verdict) => Ok(verdict),
            _ => bail!("the trusted part gave no verdict"),
        }
    }
}

impl AttestationRequests {
    pub async fn serve(
        mut self,
        mut handle: impl AsyncFnMut(AttestationRequest) -> anyhow::Result<AttestationResult>,
    ) -> anyhow::Result<()> {
        while let Some((request, responder)) = self.0.recv().await {
            responder.send(handle(request).await?).ok();
        }
        Ok(())
    }
}
