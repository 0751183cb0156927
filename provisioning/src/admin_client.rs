//! An administrator's hold on a cluster: its file, a key, and commands through whichever node answers.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};
use troika_api::{
    Action, ClusterStatus, CommandError, CommandErrorKind, CommandResult, Directory,
    MembershipState, NodeStatus, Overview,
};
use troika_attest::{Verifier, policy};
use troika_platform::SigningKey;
use troika_wire::Digest;
use troika_wire::health::Phase;

use crate::agent::{self, Agent};
use crate::{ClusterFile, NodeEntry};

/// A load balancer may send a connection to another node.
const DIALS_MAX: usize = 32;
const ATTEMPTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);
const CONSULT_TIMEOUT: Duration = Duration::from_secs(6);
const QUORUM_TIMEOUT: Duration = Duration::from_secs(60);
/// For enclaves to start, and a new node to fetch a large state.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct AdminClient {
    pub path: PathBuf,
    pub file: ClusterFile,
    pub key: SigningKey,
    pub id: Digest,
    /// For commands that carry a secret: they go only through a node whose evidence meets the policy.
    pub examiner: Option<Verifier>,
}

/// A member's own view.
pub struct Sighting {
    pub agent: Agent,
    pub node: NodeStatus,
    pub cluster: ClusterStatus,
}

impl Sighting {
    pub fn votes(&self) -> bool {
        self.node.phase == Phase::Voting && self.node.disk_error.is_none()
    }
}

pub fn kind_of(error: &anyhow::Error) -> Option<CommandErrorKind> {
    error.downcast_ref::<CommandError>().map(|refusal| refusal.kind)
}

/// Whether the command has certainly not been carried out.
pub fn is_final(error: &anyhow::Error) -> bool {
    matches!(kind_of(error), Some(CommandErrorKind::Invalid | CommandErrorKind::Forbidden))
}

impl AdminClient {
    pub fn new(path: &Path, file: ClusterFile, key: SigningKey) -> anyhow::Result<Self> {
        let id = file.id.with_context(|| format!("{} has no cluster id", path.display()))?;
        Ok(Self { path: path.to_owned(), file, key, id, examiner: None })
    }

    pub fn sign(&self, serial: u64, action: Action) -> anyhow::Result<troika_api::SignedCommand> {
        agent::sign(&self.key, Some(self.id), serial, action)
    }

    pub async fn reach(&self, entry: &NodeEntry) -> anyhow::Result<Agent> {
        for _ in 0..DIALS_MAX {
            let agent = Agent::reach(&entry.console).await?;
            self.check(&agent)?;
            if entry.key.is_none_or(|key| key == agent.key()) {
                return Ok(agent);
            }
        }
        bail!("another node of the cluster answers at {}", entry.console)
    }

    /// A lineage proves itself, but a removed node could show one that ends early.
    pub fn check(&self, agent: &Agent) -> anyhow::Result<()> {
        let lineage = agent.lineage().filter(|lineage| lineage.cluster() == self.id);
        let lineage =
            lineage.with_context(|| format!("{} is no member of this cluster", agent.url))?;
        let is_listed = self.file.nodes.iter().any(|node| node.key == Some(agent.key()));
        let is_current = lineage.term().nodes.contains(&agent.key())
            && (is_listed || lineage.term().number >= self.file.term);
        match agent.info.standing {
            MembershipState::Member if is_current => Ok(()),
            MembershipState::Candidate => bail!("{} is not a member yet", agent.url),
            _ => bail!("{} has been removed from the cluster", agent.url),
        }
    }

    pub async fn look(&self, mut agent: Agent, fresh: bool) -> anyhow::Result<Sighting> {
        match agent.send(&self.sign(0, Action::Status { fresh })?).await? {
            CommandResult::Status(overview)
                if let Overview { node: Some(node), cluster: Some(cluster) } =
                    *overview.clone() =>
            {
                Ok(Sighting { agent, node, cluster })
            }
            _ => bail!("{} gives no status", agent.url),
        }
    }

    /// What each node says, with or without a quorum.
    pub async fn survey(&mut self) -> Vec<anyhow::Result<Sighting>> {
        let mut is_first = true;
        loop {
            let look = async |entry| self.look(self.reach(entry).await?, false).await;
            let all = join_all(self.file.nodes.iter().map(look)).await;
            if !(std::mem::take(&mut is_first)
                && latest(&all).is_some_and(|status| self.follow(status)))
            {
                return all;
            }
        }
    }

    /// The voted status, from the first node that has it.
    pub async fn consult_once(&mut self) -> anyhow::Result<Sighting> {
        let look = async |entry| {
            self.look(self.reach(entry).await?, true).await.and_then(|seen| self.examine(seen))
        };
        let mut looks: FuturesUnordered<_> = self.file.nodes.iter().map(look).collect();
        let mut failure = anyhow!("there are no nodes");
        let sighting = loop {
            match looks.next().await {
                Some(Ok(sighting)) => break sighting,
                // A node's own word says more than another's silence.
                Some(Err(error)) if kind_of(&error).is_some() || kind_of(&failure).is_none() => {
                    failure = error
                }
                Some(Err(_)) => {}
                None => return Err(failure),
            }
        };
        drop(looks);
        self.follow(&sighting.cluster);
        Ok(sighting)
    }

    fn examine(&self, seen: Sighting) -> anyhow::Result<Sighting> {
        if let Some(examiner) = &self.examiner {
            let makeup = examiner.read(&seen.agent.info.evidence, SystemTime::now());
            let fit = makeup
                .and_then(|makeup| policy::check(&seen.cluster.statutes.policy.value, &makeup));
            fit.with_context(|| format!("{} is not to be trusted with a secret", seen.agent.url))?;
        }
        Ok(seen)
    }

    /// Outlasts a view change.
    pub async fn consult(&mut self) -> anyhow::Result<Sighting> {
        self.consult_within(CONSULT_TIMEOUT).await
    }

    /// Outlasts a cold start.
    pub async fn await_quorum(&mut self) -> anyhow::Result<Sighting> {
        self.consult_within(QUORUM_TIMEOUT).await
    }

    async fn consult_within(&mut self, patience: Duration) -> anyhow::Result<Sighting> {
        let deadline = Instant::now() + patience;
        loop {
            match self.consult_once().await {
                Err(error) if !is_final(&error) && Instant::now() < deadline => sleep(PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    pub async fn order(&mut self, action: Action) -> anyhow::Result<CommandResult> {
        self.change(async |_| Ok(action.clone())).await.map(|(outcome, _)| outcome)
    }

    /// Also returns the node that answered. `decide` is asked again if another command comes first.
    pub async fn change(
        &mut self,
        mut decide: impl AsyncFnMut(&mut Sighting) -> anyhow::Result<Action>,
    ) -> anyhow::Result<(CommandResult, Agent)> {
        // It may have been carried out, so it is sent again as it is.
        let mut unanswered = None;
        let mut failure = anyhow!("no attempt was made");
        for _ in 0..ATTEMPTS {
            let consulted = self.consult().await;
            let mut sighting = consulted.map_err(|error| {
                if unanswered.is_some() { error.context(UNKNOWN) } else { error }
            })?;
            let signed = match unanswered.clone() {
                Some(signed) => signed,
                None => {
                    let action = decide(&mut sighting).await?;
                    self.sign(sighting.cluster.serial.saturating_add(1), action)?
                }
            };
            failure = match sighting.agent.send(&signed).await {
                Ok(outcome) => return Ok((outcome, sighting.agent)),
                Err(error) => error,
            };
            match kind_of(&failure) {
                Some(CommandErrorKind::Repeated) => {
                    return Ok((CommandResult::Done, sighting.agent));
                }
                Some(CommandErrorKind::Outdated) if unanswered.is_none() => {}
                Some(CommandErrorKind::Unavailable) | None => unanswered = Some(signed),
                Some(_) => break,
            }
        }
        Err(if unanswered.is_some() && !is_final(&failure) {
            failure.context(UNKNOWN)
        } else {
            failure
        })
    }

    /// Brings it to each node that answers, and needs no quorum. Those pass it on. Returns its serial.
    pub async fn proclaim(
        &self,
        sightings: &mut [Sighting],
        action: Action,
    ) -> anyhow::Result<u64> {
        let serial = sightings
            .iter()
            .map(|one| one.cluster.serial.saturating_add(1))
            .max()
            .context("no node answers")?;
        let signed = self.sign(serial, action)?;
        let outcomes = join_all(sightings.iter_mut().map(|one| one.agent.send(&signed))).await;
        // A node may have had it from a peer a moment before.
        let mut failures = outcomes.into_iter().filter_map(Result::err);
        failures
            .find(|error| kind_of(error) != Some(CommandErrorKind::Repeated))
            .map_or(Ok(serial), Err)
    }

    /// Changes the addresses of these nodes, and of no others.
    pub async fn set_addresses(
        &mut self,
        sightings: &mut [Sighting],
        changed: Directory,
    ) -> anyhow::Result<()> {
        let known = sightings
            .iter()
            .map(|one| &one.cluster.statutes.addresses)
            .max_by_key(|one| one.serial);
        let mut directory = known.context("no node answers")?.value.clone();
        directory.extend(changed);
        let mut status = sightings[0].cluster.clone();
        status.statutes.addresses.serial =
            sightings.iter().map(|one| one.cluster.statutes.addresses.serial).max().unwrap_or(0);
        if sightings.iter().any(|one| one.cluster.statutes.addresses.value != directory) {
            status.statutes.addresses.serial =
                self.proclaim(sightings, Action::SetAddresses(directory.clone())).await?;
        }
        status.statutes.addresses.value = directory;
        self.follow(&status);
        Ok(())
    }

    /// Until every node votes in that term or a later one.
    pub async fn settle(&mut self, term: u64) -> anyhow::Result<Vec<Sighting>> {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            let check = |(id, seen): (usize, anyhow::Result<Sighting>)| {
                let seen = seen?;
                ensure!(
                    seen.node.term >= term && seen.votes(),
                    "node {id} does not vote; `troika status` says why"
                );
                Ok(seen)
            };
            match self.survey().await.into_iter().enumerate().map(check).collect() {
                Ok(all) => return Ok(all),
                Err(error) if is_final(&error) || Instant::now() > deadline => return Err(error),
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    /// Brings the file up to date, and returns whether it was not. Its holder may be unable to write it.
    fn follow(&mut self, status: &ClusterStatus) -> bool {
        let has_changed = self.file.follow(status);
        if has_changed
            && self.path.exists()
            && let Err(error) = self.file.save_as(&self.path)
        {
            crate::commands::remark(format_args!("{error:#}"));
        }
        has_changed
    }
}

const UNKNOWN: &str =
    "the command may or may not have been carried out; `troika audit` shows which";

/// The status that has seen the most.
pub fn latest(sightings: &[anyhow::Result<Sighting>]) -> Option<&ClusterStatus> {
    sightings
        .iter()
        .flatten()
        .map(|one| &one.cluster)
        .max_by_key(|status| (status.term, status.serial))
}
