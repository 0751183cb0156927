//! Bootstraps a new cluster: the first node generates the cluster secret, and each node gets a copy
//! that only it can decrypt.

use std::os::unix::fs::DirBuilderExt;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use troika_api::{
    AddressBook, AdminAction, Blob, ClusterSpec, CommandResult, ConfigHistory, Mode, Policy,
};
use troika_attest::{ClusterRequirements, EvidenceVerifier};
use troika_platform::SigningKey;
use troika_wire::{Digest, Protocol, Settings};

use super::joining::directory_of;
use super::{JoiningNode, SpecFile, connect_and_claim, join_all_nodes};
use crate::admin_client::AdminClient;
use crate::authority::new_token;
use crate::context::{CliContext, confirm};
use crate::{ClusterFile, agent};

pub struct Bootstrap<'a> {
    pub administrator_name: &'a str,
    pub terms: ClusterRequirements<'a>,
    pub protocol: Protocol,
    pub settings: Settings,
    pub token: &'a str,
    pub restore_keys: Option<Blob>,
}

impl Bootstrap<'_> {
    pub async fn execute(
        self,
        joining: &mut [JoiningNode],
        key: &SigningKey,
        verifier: &EvidenceVerifier,
    ) -> Result<ConfigHistory> {
        let ClusterRequirements { mode, isolation, policy } = self.terms;
        joining.iter().try_for_each(|one| one.verify_evidence(self.terms, verifier).map(drop))?;
        let spec = ClusterSpec {
            administrator_name: self.administrator_name.to_owned(),
            mode,
            protocol: self.protocol,
            isolation,
            policy: policy.clone(),
            members: joining.iter().map(|one| one.agent.info.evidence.clone()).collect(),
            addresses: directory_of(joining),
            settings: Some(self.settings),
            owner_token: Digest::of_bytes(self.token.as_bytes()),
            restore_keys: self.restore_keys,
        };
        let first_node = &mut joining.first_mut().context("there are no nodes")?.agent;
        let signed = agent::sign(key, None, 0, AdminAction::Bootstrap(Box::new(spec)))?;
        let outcome = first_node.send(&signed).await;
        let failed = || format!("{} did not create the cluster", first_node.url);
        let CommandResult::Bootstrapped(history) = outcome.with_context(failed)? else {
            bail!(failed())
        };
        let history: ConfigHistory = history.decode()?;
        let (url, protocol) = (&first_node.url, self.protocol);
        ensure!(
            history.genesis.protocol == protocol,
            "the release on {url} does not support {protocol}"
        );
        Ok(history)
    }
}

/// Creates a cluster, or resumes with the one in the cluster file. Unless `is_approved`, the
/// operator is asked to approve the nodes.
pub async fn create(
    context: &CliContext<'_>,
    spec: &SpecFile,
    is_approved: bool,
    restore_keys: Option<Blob>,
) -> Result<AdminClient> {
    let path = &context.flags.cluster;
    if !path.exists() {
        let dir = std::path::absolute(path)?.with_file_name("");
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.with_context(|| format!("cannot make {}", dir.display()))?;
        bootstrap_cluster(context, spec, is_approved, restore_keys).await?.save_as(path)?;
    }
    let key = context.read_key(&context.key_path())?;
    let mut admin = AdminClient::new(path, ClusterFile::load(path)?, key)?;
    if let Some(history) = &admin.file.pending_bootstrap {
        let history: ConfigHistory = history.decode()?;
        let mut joining = admin.connect_and_claim(&spec.nodes).await?;
        ensure!(
            joining.iter().map(|one| one.agent.key()).eq(history.term().nodes.iter().copied()),
            "{} describes a partly created cluster with other nodes; delete it to begin again",
            path.display()
        );
        join_all_nodes(&mut joining, &history, &AddressBook::new(), &admin.key).await?;
        admin.file.pending_bootstrap = None;
        admin.file.save_as(path)?;
    }
    Ok(admin)
}

async fn bootstrap_cluster(
    context: &CliContext<'_>,
    spec: &SpecFile,
    is_approved: bool,
    restore_keys: Option<Blob>,
) -> Result<ClusterFile> {
    let key = context.read_or_create_key(&context.key_path())?;
    let mut joining = connect_and_claim(&spec.nodes, &key, None).await?;
    let first = &joining.first().context("there are no nodes")?.agent.info.evidence;
    let policy = match &spec.policy {
        Some(policy) => policy.clone(),
        None => {
            ensure!(
                !is_approved || spec.mode != Mode::Sgx || first.identity.mode != Mode::Sgx,
                "with nobody to approve the evidence, the policy must name a signer"
            );
            let claims = context.verifier.verify_evidence(first, SystemTime::now());
            Policy::allowing(&Vec::from_iter(claims.unwrap_or_default().enclaves.into_values()))
        }
    };
    let terms = ClusterRequirements {
        mode: spec.mode,
        isolation: spec.isolation.unwrap_or(first.identity.isolation()),
        policy: &policy,
    };
    for joiner in &joining {
        joiner.print_evidence(&joiner.verify_evidence(terms, context.verifier)?);
    }
    if !is_approved {
        confirm("Trust these nodes with the cluster's secrets?")?;
        // Reconnect, because an idle connection may have been closed during the prompt.
        let approved = directory_of(&joining);
        joining = connect_and_claim(&spec.nodes, &key, None).await?;
        ensure!(directory_of(&joining) == approved, "the nodes have changed since they were shown");
    }

    let (token, administrator_name) =
        (new_token()?, spec.administrator.as_deref().unwrap_or("admin"));
    let bootstrap = Bootstrap {
        administrator_name,
        terms,
        protocol: spec.protocol,
        settings: spec.settings(),
        token: &token,
        restore_keys,
    };
    let history = bootstrap.execute(&mut joining, &key, context.verifier).await?;
    let mut file = ClusterFile {
        format: ClusterFile::FORMAT,
        id: Some(history.cluster()),
        pending_bootstrap: Some(Blob::encode(&history)),
        token,
        ..ClusterFile::default()
    };
    file.set_nodes(&history.term().nodes, &directory_of(&joining));
    Ok(file)
}
