//! Changes that involve every node: starting a new term (a numbered configuration of members), and
//! raising the level (the cluster's version).

use futures_util::future::join_all;
use troika_api::{CommandError, Evidence, PublicKey};
use troika_attest::{ClusterConfig, check_level};
use troika_wire::health::Phase;
use troika_wire::level::Level;
use troika_wire::{Digest, Settings};

use crate::changes::require;
use crate::service::{ConfigDraft, system_time};
use crate::{AdminOutput, AdminService, Result};

impl AdminService {
    /// The first start of a term needs all of its nodes, so each must be shown to be ready.
    pub async fn reconfigure(
        &self,
        draft: &mut ConfigDraft,
        number: u64,
        nodes: &[PublicKey],
        pillars: u8,
        owner_token: Option<Digest>,
    ) -> Result<String> {
        let old = &self.member.term;
        let next = old.number + 1;
        require(number == next, format!("the next term is {next}, not {number}"))?;
        let protocol = self.member.member_keys.protocol();
        protocol.check_size(nodes.len()).map_err(CommandError::invalid)?;
        let staying = nodes.iter().filter(|key| old.nodes.contains(key)).count();
        let (size, quorum) = (nodes.len(), protocol.quorum(nodes.len()));
        let why = format!(
            "that would cost the quorum: {quorum} of the {size} nodes must hold the data, and only {staying} would. Take smaller steps"
        );
        require(staying >= quorum, why)?;
        let was_member = |key| {
            self.keystore.lock().membership().is_some_and(|one| one.history.ever_included(key))
        };
        require(
            !nodes.iter().any(|key| !old.nodes.contains(key) && was_member(key)),
            "a node that was removed cannot come back; empty its folder, and add it as a new one",
        )?;

        let members = self.check_readiness(nodes).await?;
        let config = &mut draft.config;
        config.term = number;
        config.access.addresses.value.retain(|key, _| nodes.contains(key));
        let settings = Settings { pillars, ..old.settings };
        // The wrapped secrets must contain the config as it will be stored.
        let stored = ClusterConfig { revision: config.revision + 1, ..config.clone() };
        let now = system_time(draft.now);
        let term =
            self.keystore.lock().create_term(&stored, &members, settings, owner_token, now)?;
        draft.successor = Some(term);

        let list = |keys: &[PublicKey], without: &[PublicKey], verb: &str| {
            let keys = keys.iter().filter(|key| !without.contains(key));
            keys.map(|key| format!(", {verb} {}", key.short())).collect::<String>()
        };
        let (added, removed) =
            (list(nodes, &old.nodes, "adding"), list(&old.nodes, nodes, "removing"));
        let token = if owner_token.is_some() { " and a new owner's token" } else { "" };
        Ok(format!(
            "began term {number} with {size} nodes, {pillars} pillars and new secrets{token}{added}{removed}"
        ))
    }

    pub async fn raise_level(&self, draft: &mut ConfigDraft, level: Level) -> Result<String> {
        let current = draft.config.level;
        require(level > current, format!("the level is {current} already"))?;
        check_level(&self.check_readiness(&self.member.term.nodes).await?, level)?;
        draft.config.level = level;
        Ok(format!("raised the level to {level}"))
    }

    /// Returns the evidence of each node's running incarnation, if all nodes answer and are ready.
    async fn check_readiness(&self, nodes: &[PublicKey]) -> Result<Vec<Evidence>> {
        let own = self.node_status().await?;
        let not_ready = |name: &str, why: &str| {
            format!("that could cost the quorum, because node {name} is not ready: {why}")
        };
        let is_named = nodes.contains(&self.keystore.lock().evidence().identity.node_key);
        let is_ready = own.phase == Phase::Voting && own.disk_error.is_none();
        require(!is_named || is_ready, not_ready(&own.node.to_string(), "it does not vote"))?;
        let ask = async |key: &PublicKey| {
            let name = self.member.term.id_of(key).map_or(key.short(), |id| id.to_string());
            let evidence = self.io.request(|reply| AdminOutput::FetchEvidence(*key, reply)).await;
            evidence.map_err(|error| CommandError::invalid(not_ready(&name, &error.reason)))
        };
        join_all(nodes.iter().map(ask)).await.into_iter().collect()
    }
}
