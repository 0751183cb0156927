//! The administrator's client: it signs commands and sends them through any node that answers.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};
use troika_agent::membership::verify_membership;
use troika_api::{
    AddressBook, AdminAction, ClusterStatus, CommandError, CommandErrorKind, CommandResult,
    MembershipState, NodeStatus, Overview, PublicKey, SignedCommand,
};
use troika_attest::{EvidenceVerifier, policy};
use troika_platform::SigningKey;
use troika_wire::Digest;
use troika_wire::health::Phase;

use crate::{AgentClient, ClusterFile, NodeEntry, agent, print_note};

/// A load balancer may route a connection to another node, so the client reconnects.
const DIALS_MAX: usize = 32;
const ATTEMPTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);
const STATUS_TIMEOUT: Duration = Duration::from_secs(6);
const QUORUM_TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for enclaves to start, and for a new node to fetch a large state.
const ALL_VOTING_TIMEOUT: Duration = Duration::from_secs(600);
const OUTCOME_UNKNOWN: &str =
    "the command may or may not have been carried out; `troika audit` shows which";

pub struct AdminClient {
    pub path: PathBuf,
    pub file: ClusterFile,
    pub key: SigningKey,
    pub id: Digest,
    /// Set for commands that carry a secret: they go only through a node whose evidence meets the
    /// policy.
    pub verifier: Option<EvidenceVerifier>,
    /// A malicious host could be the first to answer every status request, and drop all other
    /// commands. So after a command gets no authenticated response from a node, that node is used
    /// only if all others fail.
    avoided: Vec<PublicKey>,
}

/// The status that one member reports, with the connection to its agent.
pub struct MemberStatus {
    pub agent: AgentClient,
    pub node: NodeStatus,
    pub cluster: ClusterStatus,
}

impl MemberStatus {
    pub fn is_voting(&self) -> bool {
        self.node.phase == Phase::Voting && self.node.disk_error.is_none()
    }
}

pub fn error_kind(error: &anyhow::Error) -> Option<CommandErrorKind> {
    error.downcast_ref::<CommandError>().map(|refusal| refusal.kind)
}

/// Whether the command was rejected, and so was certainly not executed.
pub fn is_rejected(error: &anyhow::Error) -> bool {
    matches!(error_kind(error), Some(CommandErrorKind::Invalid | CommandErrorKind::Forbidden))
}

/// Retries until `attempt` succeeds or is rejected, or the time is up.
pub async fn retry_for<T>(
    limit: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        match attempt().await {
            Err(error) if !is_rejected(&error) && Instant::now() < deadline => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}

impl AdminClient {
    pub fn new(path: &Path, file: ClusterFile, key: SigningKey) -> Result<Self> {
        let id = file.id.with_context(|| format!("{} has no cluster id", path.display()))?;
        Ok(Self { path: path.to_owned(), file, key, id, verifier: None, avoided: Vec::new() })
    }

    pub fn sign(&self, serial: u64, action: AdminAction) -> Result<SignedCommand> {
        agent::sign(&self.key, Some(self.id), serial, action)
    }

    /// Signs a command with the serial that follows this status.
    pub fn sign_next(&self, status: &ClusterStatus, action: AdminAction) -> Result<SignedCommand> {
        self.sign(status.serial.saturating_add(1), action)
    }

    pub async fn connect(&self, entry: &NodeEntry) -> Result<AgentClient> {
        for _ in 0..DIALS_MAX {
            let agent = AgentClient::connect(&entry.console).await?;
            self.verify_member(&agent)?;
            if entry.key.is_none_or(|key| key == agent.key()) {
                return Ok(agent);
            }
        }
        bail!("another node of the cluster answers at {}", entry.console)
    }

    pub fn verify_member(&self, AgentClient { url, info, .. }: &AgentClient) -> Result<()> {
        let expected = self.file.expected_cluster();
        let history = info.history.as_ref();
        let verified = verify_membership(&info.evidence, info.cluster, history, expected.as_ref());
        match (info.membership, verified) {
            (MembershipState::Member, Ok(_)) => Ok(()),
            (MembershipState::Candidate, _) => bail!("{url} is not a member yet"),
            (MembershipState::Removed, _) => bail!("{url} has been removed from the cluster"),
            (_, Err(why)) => bail!("{url} is not a member of this cluster: {why}"),
            _ => bail!("{url} is not a member of this cluster"),
        }
    }

    pub async fn fetch_status(&self, mut agent: AgentClient, fresh: bool) -> Result<MemberStatus> {
        let result = agent.send(&self.sign(0, AdminAction::Status { fresh })?).await?;
        if let CommandResult::Status(overview) = result
            && let Overview { node: Some(node), cluster: Some(cluster) } = *overview
        {
            return Ok(MemberStatus { agent, node, cluster });
        }
        bail!("{} did not return a status", agent.url)
    }

    /// Fetches each node's local status. No quorum is needed.
    pub async fn poll_nodes(&mut self) -> Vec<Result<MemberStatus>> {
        let all = self.fetch_statuses().await;
        let has_changed = latest_status(&all).is_some_and(|status| self.update_file(status));
        if has_changed { self.fetch_statuses().await } else { all }
    }

    async fn fetch_statuses(&self) -> Vec<Result<MemberStatus>> {
        let fetch = async |entry| self.fetch_status(self.connect(entry).await?, false).await;
        join_all(self.file.nodes.iter().map(fetch)).await
    }

    /// Fetches the status that a quorum has voted on, from the first node that returns it.
    pub async fn try_voted_status(&mut self) -> Result<MemberStatus> {
        let (avoided, preferred): (Vec<_>, Vec<_>) = (self.file.nodes.iter())
            .partition(|entry| entry.key.is_some_and(|key| self.avoided.contains(&key)));
        let fetch_status = async |entry| {
            let member = self.fetch_status(self.connect(entry).await?, true).await?;
            self.verify_evidence(&member).map(|()| member)
        };
        let mut failure = anyhow!("there are no nodes");
        let member = 'first: {
            for entries in [preferred, avoided] {
                let mut requests =
                    FuturesUnordered::from_iter(entries.into_iter().map(fetch_status));
                while let Some(outcome) = requests.next().await {
                    match outcome {
                        Ok(member) => break 'first member,
                        // An error from a node is more informative than a connection failure.
                        Err(error)
                            if error_kind(&error).is_none() && error_kind(&failure).is_some() => {}
                        Err(error) => failure = error,
                    }
                }
            }
            return Err(failure);
        };
        self.update_file(&member.cluster);
        Ok(member)
    }

    fn verify_evidence(&self, MemberStatus { agent, cluster, .. }: &MemberStatus) -> Result<()> {
        let Some(verifier) = &self.verifier else { return Ok(()) };
        let claims = verifier.verify_evidence(&agent.info.evidence, SystemTime::now());
        let checked =
            claims.and_then(|claims| policy::check(&cluster.access.policy.value, &claims));
        checked.with_context(|| format!("{} cannot be trusted with a secret", agent.url))
    }

    /// Retries for long enough to cover a view change.
    pub async fn voted_status(&mut self) -> Result<MemberStatus> {
        retry_for(STATUS_TIMEOUT, async || self.try_voted_status().await).await
    }

    /// Retries for long enough to cover a cold start.
    pub async fn await_quorum(&mut self) -> Result<MemberStatus> {
        retry_for(QUORUM_TIMEOUT, async || self.try_voted_status().await).await
    }

    async fn send(
        &mut self,
        agent: &mut AgentClient,
        signed: &SignedCommand,
    ) -> Result<CommandResult> {
        let outcome = agent.send(signed).await;
        if outcome.as_ref().is_err_and(|error| error_kind(error).is_none()) {
            self.avoided.push(agent.key());
        }
        outcome
    }

    /// Sends a command that needs a quorum but no serial.
    pub async fn read(&mut self, action: AdminAction) -> Result<CommandResult> {
        let (signed, mut attempts) = (self.sign(0, action)?, 1..ATTEMPTS);
        loop {
            let mut agent = self.voted_status().await?.agent;
            match self.send(&mut agent, &signed).await {
                Err(error) if error_kind(&error).is_none() && attempts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    pub async fn execute(&mut self, action: AdminAction) -> Result<CommandResult> {
        self.execute_with(async |_| Ok(action.clone())).await.map(|(outcome, _)| outcome)
    }

    /// Also returns the node that answered. `make_action` is called again if another command is
    /// ordered first.
    pub async fn execute_with(
        &mut self,
        mut make_action: impl AsyncFnMut(&mut MemberStatus) -> Result<AdminAction>,
    ) -> Result<(CommandResult, AgentClient)> {
        // A command with no response may have been executed, so it is resent unchanged.
        let mut unanswered = None;
        let mut failure = anyhow!("no attempt was made");
        for _ in 0..ATTEMPTS {
            let consulted = self.voted_status().await;
            let mut member = consulted.map_err(|error| {
                if unanswered.is_some() { error.context(OUTCOME_UNKNOWN) } else { error }
            })?;
            let signed = match unanswered.clone() {
                Some(signed) => signed,
                None => {
                    let action = make_action(&mut member).await?;
                    self.sign_next(&member.cluster, action)?
                }
            };
            failure = match self.send(&mut member.agent, &signed).await {
                Ok(outcome) => return Ok((outcome, member.agent)),
                Err(error) => error,
            };
            match error_kind(&failure) {
                Some(CommandErrorKind::Repeated) => {
                    return Ok((CommandResult::Done, member.agent));
                }
                Some(CommandErrorKind::Outdated) if unanswered.is_none() => {}
                Some(CommandErrorKind::Unavailable) | None => unanswered = Some(signed),
                Some(_) => break,
            }
        }
        Err(if unanswered.is_some() && !is_rejected(&failure) {
            failure.context(OUTCOME_UNKNOWN)
        } else {
            failure
        })
    }

    /// Sends the command to each of these nodes, which forward it to their peers. No quorum is
    /// needed. Returns the command's serial.
    pub async fn broadcast(
        &self,
        statuses: &mut [MemberStatus],
        action: AdminAction,
    ) -> Result<u64> {
        let latest = statuses.iter().map(|one| one.cluster.serial).max();
        let serial = latest.context("no node answers")?.saturating_add(1);
        let signed = self.sign(serial, action)?;
        let outcomes = join_all(statuses.iter_mut().map(|one| one.agent.send(&signed))).await;
        // A node may already have received the command from a peer.
        let mut failures = outcomes.into_iter().filter_map(Result::err);
        failures
            .find(|error| error_kind(error) != Some(CommandErrorKind::Repeated))
            .map_or(Ok(serial), Err)
    }

    /// Changes the addresses of these nodes, and of no others.
    pub async fn set_addresses(
        &mut self,
        statuses: &mut [MemberStatus],
        changed: AddressBook,
    ) -> Result<()> {
        let known =
            statuses.iter().map(|one| &one.cluster.access.addresses).max_by_key(|one| one.serial);
        let mut addresses = known.context("no node answers")?.clone();
        addresses.value.extend(changed);
        if statuses.iter().any(|one| one.cluster.access.addresses.value != addresses.value) {
            let action = AdminAction::SetAddresses(addresses.value.clone());
            addresses.serial = self.broadcast(statuses, action).await?;
        }
        let mut status = statuses[0].cluster.clone();
        status.access.addresses = addresses;
        self.update_file(&status);
        Ok(())
    }

    /// Waits until every node votes in `term` or a later one.
    pub async fn await_all_voting(&mut self, term: u64) -> Result<Vec<MemberStatus>> {
        let check = |(id, member): (usize, Result<MemberStatus>)| {
            let member = member?;
            let is_voting = member.node.term >= term && member.is_voting();
            ensure!(is_voting, "node {id} does not vote; `troika status` says why");
            Ok(member)
        };
        let poll = async || self.poll_nodes().await.into_iter().enumerate().map(check).collect();
        retry_for(ALL_VOTING_TIMEOUT, poll).await
    }

    /// Updates the cluster file, and returns whether it changed. A failed write is only reported,
    /// because the file may be read-only.
    fn update_file(&mut self, status: &ClusterStatus) -> bool {
        let has_changed = self.file.update(status);
        if has_changed
            && self.path.exists()
            && let Err(error) = self.file.save_as(&self.path)
        {
            print_note(format_args!("{error:#}"));
        }
        has_changed
    }
}

/// The status with the highest term and serial.
pub fn latest_status(statuses: &[Result<MemberStatus>]) -> Option<&ClusterStatus> {
    let all = statuses.iter().flatten().map(|one| &one.cluster);
    all.max_by_key(|status| (status.term, status.serial))
}
