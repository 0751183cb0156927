//! Changes that involve every node: starting a new term (a numbered configuration of members), and
//! raising the level (the cluster's version).

use futures_util::future::join_all;
use troika_api::{CommandError, Evidence, PublicKey};
use troika_attest::AttestError;
use troika_wire::health::Phase;
use troika_wire::level::Level;
use troika_wire::{Digest, Settings};

use crate::changes::require;
use crate::service::{ConfigDraft, system_time};
use crate::{AdminOutput, AdminService};

impl AdminService {
    /// The first start of a term needs all of its nodes, so each must be shown to be ready.
    pub(crate) async fn reconfigure(
        &self,
        draft: &mut ConfigDraft,
        number: u64,
        nodes: &[PublicKey],
        pillars: u8,
        owner_token: Option<Digest>,
    ) -> Result<String, CommandError> {
        let old = &self.member.term;
        require(
            number == old.number + 1,
            format!("the next term is {}, not {number}", old.number + 1),
        )?;
        let protocol = self.member.member_keys.protocol();
        protocol.check_size(nodes.len()).map_err(CommandError::invalid)?;
        let (staying, quorum) = (
            nodes.iter().filter(|key| old.nodes.contains(key)).count(),
            protocol.quorum(nodes.len()),
        );
        require(
            staying >= quorum,
            format!(
                "that would cost the quorum: {quorum} of the {} nodes must hold the data, and only {staying} would. Take smaller steps",
                nodes.len()
            ),
        )?;
        let was_removed = |key: &PublicKey| {
            !old.nodes.contains(key)
                && self
                    .keystore
                    .lock()
                    .membership()
                    .is_some_and(|one| one.history.ever_included(key))
        };
        require(
            !nodes.iter().any(was_removed),
            "a node that was removed cannot come back; empty its folder, and add it as a new one",
        )?;

        let members = self.check_readiness(nodes).await?;
        let config = &mut draft.config;
        config.term = number;
        config.access.addresses.value.retain(|key, _| nodes.contains(key));
        let settings = Settings { pillars, ..old.settings };
        // The wrapped secrets must contain the config as it will be stored.
        let stored =
            troika_attest::ClusterConfig { revision: config.revision + 1, ..config.clone() };
        let now = system_time(draft.now);
        draft.successor = Some(self.keystore.lock().create_term(
            &stored,
            &members,
            settings,
            owner_token,
            now,
        )?);

        let list = |keys: &[PublicKey], without: &[PublicKey], verb: &str| {
            let keys = keys.iter().filter(|key| !without.contains(key));
            keys.map(|key| format!(", {verb} {}", key.short())).collect::<String>()
        };
        let (added, removed) =
            (list(nodes, &old.nodes, "adding"), list(&old.nodes, nodes, "removing"));
        let token = if owner_token.is_some() { " and a new owner's token" } else { "" };
        Ok(format!(
            "began term {number} with {} nodes, {pillars} pillars and new secrets{token}{added}{removed}",
            nodes.len()
        ))
    }

    pub(crate) async fn raise_level(
        &self,
        draft: &mut ConfigDraft,
        level: Level,
    ) -> Result<String, CommandError> {
        require(
            level > draft.config.level,
            format!("the level is {} already", draft.config.level),
        )?;
        let members = self.check_readiness(&self.member.term.nodes).await?;
        let supported =
            members.iter().map(|one| one.identity.release.level).min().unwrap_or_default();
        if level > supported {
            return Err(AttestError::Level { needed: level, supported }.into());
        }
        draft.config.level = level;
        Ok(format!("raised the level to {level}"))
    }

    /// Returns the evidence of each node's running incarnation, if all nodes answer and are ready.
    async fn check_readiness(&self, nodes: &[PublicKey]) -> Result<Vec<Evidence>, CommandError> {
        let own = self.node_status().await?;
        require(
            !nodes.contains(&self.keystore.lock().evidence().identity.node_key)
                || (own.phase == Phase::Voting && own.disk_error.is_none()),
            format!(
                "that could cost the quorum, because node {} is not ready: it does not vote",
                own.node
            ),
        )?;
        let ask = async |key: &PublicKey| {
            self.io.request(|reply| AdminOutput::FetchEvidence(*key, reply)).await.map_err(
                |error| {
                    let name = self.member.term.id_of(key).map_or(key.short(), |id| id.to_string());
                    CommandError::invalid(format!(
                        "that could cost the quorum, because node {name} is not ready: {error}"
                    ))
                },
            )
        };
        join_all(nodes.iter().map(ask)).await.into_iter().collect()
    }
}
