//! The changes that concern every node: a new term, and a higher level.

use futures_util::future::join_all;
use troika_api::{CommandError, Evidence, PublicKey};
use troika_attest::Error;
use troika_wire::health::Phase;
use troika_wire::level::Level;
use troika_wire::{Digest, Settings};

use crate::changes::require;
use crate::service::{Bill, system_time};
use crate::{AdminService, gossip};

impl AdminService {
    /// A term's first start needs all of its nodes, so one that does not answer would cost the quorum.
    pub(crate) async fn reshape(
        &self,
        bill: &mut Bill,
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
        let protocol = self.member.roster.protocol();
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
                && self.keeper.vault().enrolment().is_some_and(|one| one.lineage.has_named(key))
        };
        require(
            !nodes.iter().any(was_removed),
            "a node that was removed cannot come back; empty its folder, and add it as a new one",
        )?;

        let members = self.muster(nodes).await?;
        let government = &mut bill.government;
        government.term = number;
        government.statutes.addresses.value.retain(|key, _| nodes.contains(key));
        let settings = Settings { pillars, ..old.settings };
        // The dowry shows the government as it will be stored.
        let stored = troika_attest::ClusterConfig {
            revision: government.revision + 1,
            ..government.clone()
        };
        let now = system_time(bill.now);
        bill.successor =
            Some(self.keeper.vault().draw_term(&stored, &members, settings, owner_token, now)?);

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
        bill: &mut Bill,
        level: Level,
    ) -> Result<String, CommandError> {
        require(
            level > bill.government.level,
            format!("the level is {} already", bill.government.level),
        )?;
        let members = self.muster(&self.member.term.nodes).await?;
        let supported =
            members.iter().map(|one| one.identity.release.level).min().unwrap_or_default();
        if level > supported {
            return Err(Error::Level { needed: level, supported }.into());
        }
        bill.government.level = level;
        Ok(format!("raised the level to {level}"))
    }

    /// The evidence of each running incarnation, if all answer and are fit to go on.
    async fn muster(&self, nodes: &[PublicKey]) -> Result<Vec<Evidence>, CommandError> {
        let own = self.standing.status()?;
        require(
            !nodes.contains(&self.keeper.vault().evidence().identity.node_key)
                || (own.phase == Phase::Voting && own.disk_error.is_none()),
            format!(
                "that could cost the quorum, because node {} is not ready: it does not vote",
                own.node
            ),
        )?;
        let ask = async |key: &PublicKey| {
            gossip::evidence_of(&self.keeper, key).await.map_err(|error| {
                let name = self.member.term.id_of(key).map_or(key.short(), |id| id.to_string());
                CommandError::invalid(format!(
                    "that could cost the quorum, because node {name} is not ready: {error:#}"
                ))
            })
        };
        join_all(nodes.iter().map(ask)).await.into_iter().collect()
    }
}
