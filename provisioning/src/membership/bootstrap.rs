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
use troika_wire::Digest;

use super::joining::{address_book, review_evidence};
use super::{JoiningNode, SpecFile, connect_and_claim, join_all_nodes};
use crate::authority::new_token;
use crate::{AdminClient, CliContext, ClusterFile, agent};

/// `nodes` are the members of `spec`.
pub async fn bootstrap(
    spec: ClusterSpec,
    nodes: &mut [JoiningNode],
    key: &SigningKey,
    verifier: &EvidenceVerifier,
) -> Result<ConfigHistory> {
    let ClusterSpec { mode, protocol, isolation, .. } = spec;
    let required = ClusterRequirements { mode, isolation, policy: &spec.policy };
    nodes.iter().try_for_each(|node| node.verify_evidence(required, verifier).map(drop))?;
    let first = &mut nodes.first_mut().context("there are no nodes")?.agent;
    let signed = agent::sign(key, None, 0, AdminAction::Bootstrap(Box::new(spec)))?;
    let outcome = first.send(&signed).await;
    let url = &first.url;
    let failed = || format!("{url} did not create the cluster");
    let CommandResult::Bootstrapped(history) = outcome.with_context(failed)? else {
        bail!(failed())
    };
    let history: ConfigHistory = history.decode()?;
    let is_supported = history.genesis.protocol == protocol;
    ensure!(is_supported, "the release on {url} does not support {protocol}");
    Ok(history)
}

/// Creates a cluster, or resumes with the one in the cluster file. Unless `is_approved`, the
/// operator is asked to approve the nodes.
pub async fn create(
    context: &CliContext,
    spec: &SpecFile,
    is_approved: bool,
    restore_keys: Option<Blob>,
) -> Result<AdminClient> {
    let path = &context.cluster;
    if !path.exists() {
        let dir = std::path::absolute(path)?.with_file_name("");
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.with_context(|| format!("cannot make {}", dir.display()))?;
        create_cluster_file(context, spec, is_approved, restore_keys).await?.save_as(path)?;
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

async fn create_cluster_file(
    context: &CliContext,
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
    let isolation = spec.isolation.unwrap_or(first.identity.isolation());
    let required = ClusterRequirements { mode: spec.mode, isolation, policy: &policy };
    review_evidence(&joining, required, &context.verifier, is_approved)?;
    if !is_approved {
        // Reconnect, because an idle connection may have been closed during the prompt.
        let approved = address_book(&joining);
        joining = connect_and_claim(&spec.nodes, &key, None).await?;
        ensure!(address_book(&joining) == approved, "the nodes have changed since they were shown");
    }

    let token = new_token()?;
    let cluster = ClusterSpec {
        administrator_name: spec.administrator.clone().unwrap_or("admin".into()),
        mode: spec.mode,
        protocol: spec.protocol,
        isolation,
        policy,
        members: joining.iter().map(|node| node.agent.info.evidence.clone()).collect(),
        addresses: address_book(&joining),
        settings: Some(spec.settings()),
        owner_token: Digest::of_bytes(token.as_bytes()),
        restore_keys,
    };
    let history = bootstrap(cluster, &mut joining, &key, &context.verifier).await?;
    let mut file = ClusterFile {
        format: ClusterFile::FORMAT,
        id: Some(history.cluster()),
        pending_bootstrap: Some(Blob::encode(&history)),
        token,
        ..ClusterFile::default()
    };
    file.set_nodes(&history.term().nodes, &address_book(&joining));
    joining.iter().for_each(|node| file.set_etcd_port(&node.agent.info));
    Ok(file)
}
