//! The admin stage's inputs and outputs. A request in either direction carries a [`ReplyTo`], and
//! its result comes back as a [`Completion`].

use std::pin::pin;

use futures_channel::oneshot;
use futures_util::future::{Either, FutureExt, LocalBoxFuture, select};
use troika_api::{
    Activity, CommandError, CommandResult, Evidence, NodeStatus, PublicKey, SignedCommand,
    SiteCommand, SiteCommandResult,
};
use troika_attest::AcmeState;
use troika_control::messages::AgentSecret;
use troika_gateway::GatewayUpdate;
use troika_operations::admin::{AdminOperation, AdminResponse};
use troika_operations::audit::Signer;
use troika_operations::site::FolderId;
use troika_platform::certificates::KeyAndChain;
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;

use crate::Result;
use crate::acme::AcmeProgress;
use crate::authorization::Signers;

pub enum AdminInput {
    Command(SignedCommand, Option<AgentSecret>, ReplyTo<CommandResult>),
    /// Asks for the response to an ACME challenge, by its token.
    Challenge(String, ReplyTo<String>),
    /// Begins a backup, and returns its ticket.
    ScheduledBackup(ReplyTo<String>),
    /// Asks for the next bytes of the backup with this ticket, and whether they are the last.
    BackupBytes(String, ReplyTo<(Vec<u8>, bool)>),
    /// Stores a step of the ACME attempt that this time identifies.
    AcmeProgress(UnixMs, AcmeProgress, ReplyTo<()>),
    Completed(Completion),
}

pub enum AdminOutput {
    Request(Box<GatewayRequest>),
    Update(GatewayUpdate),
    /// Asks a peer for the revision and the administrators of its sealed config.
    FetchAdministrators(PublicKey, ReplyTo<(u64, Signers)>),
    /// Asks a node for the evidence of its running incarnation. Fails if the node is not ready.
    FetchEvidence(PublicKey, ReplyTo<Evidence>),
    /// Asks for the host's time, which is not trusted.
    ReadClock(ReplyTo<UnixMs>),
    /// Runs an ACME order at the agreed time.
    OrderCertificate(Box<AcmeState>, UnixMs, ReplyTo<KeyAndChain>),
    PermitUpdate {
        ticket: String,
        root: Digest,
    },
    Restart,
    Completed(Completion),
}

pub enum GatewayRequest {
    Execute(AdminOperation, ReplyTo<AdminResponse>),
    /// A command that changes nothing but a draft.
    SiteCommand(SiteCommand, ReplyTo<SiteCommandResult>),
    /// The result is `None` if another config update came first.
    SiteChange(SiteCommand, Signer, ReplyTo<Option<SiteCommandResult>>),
    CheckDraft(String, FolderId, ReplyTo<()>),
    /// Reads and applies the sites' settings and certificates.
    RefreshSettings(ReplyTo<()>),
    Status(ReplyTo<NodeStatus>),
    Activity(u64, ReplyTo<Activity>),
}

impl From<GatewayRequest> for AdminOutput {
    fn from(request: GatewayRequest) -> Self {
        Self::Request(Box::new(request))
    }
}

/// Identifies a request, and fixes the type of its result.
pub struct ReplyTo<T>(oneshot::Sender<Result<T>>);

pub type PendingResult<T> = LocalBoxFuture<'static, Result<T>>;

/// The result of a request, on its way to the requester.
#[must_use]
pub struct Completion(Box<dyn FnOnce()>);

impl<T: 'static> ReplyTo<T> {
    pub fn new() -> (Self, PendingResult<T>) {
        let (sender, receiver) = oneshot::channel();
        let dropped = |_| Err(CommandError::unavailable("the request got no answer"));
        (Self(sender), receiver.map(move |result| result.unwrap_or_else(dropped)).boxed_local())
    }

    pub fn complete(self, result: Result<T>) -> Completion {
        Completion(Box::new(move || _ = self.0.send(result)))
    }

    /// Cancels `work` if the requester stops waiting.
    pub(crate) async fn complete_with(
        mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Option<Completion> {
        match select(pin!(work), self.0.cancellation()).await {
            Either::Left((result, _)) => Some(self.complete(result)),
            Either::Right(_) => None,
        }
    }
}

impl Completion {
    pub fn deliver(self) {
        (self.0)();
    }
}
