//! A new cluster: its first node draws the secret, and each node gets a copy that only it can open.

use std::os::unix::fs::DirBuilderExt;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use troika_api::{
    Action, Blob, ClusterSpec, CommandResult, ConfigHistory, Directory, Mode, Policy,
};
use troika_attest::{Terms, Verifier};
use troika_platform::SigningKey;
use troika_wire::{Digest, Protocol, Settings};

use super::recruit::directory_of;
use super::{Recruit, Spec, enlist, meet_all};
use crate::admin_client::AdminClient;
use crate::authority::{keep_administrator, new_token};
use crate::setting::{Setting, confirm};
use crate::{ClusterFile, agent};

pub struct Founding<'a> {
    pub administrator_name: &'a str,
    pub terms: Terms<'a>,
    pub protocol: Protocol,
    pub settings: Settings,
    pub token: &'a str,
    pub inheritance: Option<Blob>,
}

impl Founding<'_> {
    pub async fn carry_out(
        self,
        recruits: &mut [Recruit],
        key: &SigningKey,
        verifier: &Verifier,
    ) -> anyhow::Result<ConfigHistory> {
        let Terms { mode, isolation, policy } = self.terms;
        recruits.iter().try_for_each(|one| one.examine(self.terms, verifier).map(drop))?;
        let draft = ClusterSpec {
            administrator_name: self.administrator_name.to_owned(),
            mode,
            protocol: self.protocol,
            isolation,
            policy: policy.clone(),
            members: recruits.iter().map(|one| one.agent.info.evidence.clone()).collect(),
            addresses: directory_of(&*recruits),
            settings: Some(self.settings),
            owner_token: Digest::of_bytes(self.token.as_bytes()),
            inheritance: self.inheritance,
        };
        let founder = &mut recruits.first_mut().context("there are no nodes")?.agent;
        let outcome =
            founder.send(&agent::sign(key, None, 0, Action::Found(Box::new(draft)))?).await;
        let CommandResult::Founded(lineage) =
            outcome.with_context(|| format!("{} founds no cluster", founder.url))?
        else {
            bail!("{} founds no cluster", founder.url);
        };
        let lineage: ConfigHistory = lineage.decode()?;
        let (url, protocol) = (&founder.url, self.protocol);
        ensure!(lineage.charter.protocol == protocol, "the release on {url} has no {protocol}");
        Ok(lineage)
    }
}

/// Or goes on with the cluster that the file names. Unless it `is_approved`, the operator is asked.
pub async fn create(
    setting: &Setting<'_>,
    spec: &Spec,
    is_approved: bool,
    inheritance: Option<Blob>,
) -> anyhow::Result<AdminClient> {
    let path = &setting.flags.cluster;
    if !path.exists() {
        let dir = std::path::absolute(path)?.with_file_name("");
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .with_context(|| format!("cannot make {}", dir.display()))?;
        found(setting, spec, is_approved, inheritance).await?.save_as(path)?;
    }
    let key = crate::authority::read_administrator(&setting.key_path())?;
    let mut steward = AdminClient::new(path, ClusterFile::load(path)?, key)?;
    if let Some(lineage) = &steward.file.founding {
        let lineage: ConfigHistory = lineage.decode()?;
        let mut recruits = meet_all(&spec.nodes, &steward.key, Some(steward.id)).await?;
        ensure!(
            recruits.iter().map(|one| one.agent.key()).eq(lineage.term().nodes.iter().copied()),
            "{} is of a half-made cluster with other nodes; delete it to begin again",
            path.display()
        );
        enlist(&mut recruits, &lineage, &Directory::new(), &steward.key).await?;
        steward.file.founding = None;
        steward.file.save_as(path)?;
    }
    Ok(steward)
}

async fn found(
    setting: &Setting<'_>,
    spec: &Spec,
    is_approved: bool,
    inheritance: Option<Blob>,
) -> anyhow::Result<ClusterFile> {
    let key = keep_administrator(&setting.key_path())?;
    let mut recruits = meet_all(&spec.nodes, &key, None).await?;
    let first = &recruits.first().context("there are no nodes")?.agent.info.evidence;
    let policy = match &spec.policy {
        Some(policy) => policy.clone(),
        None => {
            ensure!(
                !is_approved || spec.mode != Mode::Sgx || first.identity.mode != Mode::Sgx,
                "with nobody to approve the evidence, the policy must name a signer"
            );
            let enclaves =
                setting.verifier.read(first, SystemTime::now()).unwrap_or_default().enclaves;
            let signers = enclaves.values().map(|one| one.signer).take(1).collect();
            Policy {
                signers,
                version_min: enclaves.values().map(|one| one.version).min().unwrap_or(0),
                ..Policy::default()
            }
        }
    };
    let terms = Terms {
        mode: spec.mode,
        isolation: spec.isolation.unwrap_or(first.identity.isolation()),
        policy: &policy,
    };
    for recruit in &recruits {
        recruit.present(&recruit.examine(terms, setting.verifier)?);
    }
    if !is_approved {
        confirm("Trust these nodes with the cluster's secrets?")?;
        // An idle connection may have been closed meanwhile.
        let approved = directory_of(&recruits);
        recruits = meet_all(&spec.nodes, &key, None).await?;
        ensure!(
            directory_of(&recruits) == approved,
            "the nodes have changed since they were shown"
        );
    }

    let (token, administrator_name) =
        (new_token()?, spec.administrator.as_deref().unwrap_or("admin"));
    let founding = Founding {
        administrator_name,
        terms,
        protocol: spec.protocol,
        settings: spec.settings(),
        token: &token,
        inheritance,
    };
    let lineage = founding.carry_out(&mut recruits, &key, setting.verifier).await?;
    let mut file = ClusterFile {
        format: ClusterFile::FORMAT,
        id: Some(lineage.cluster()),
        founding: Some(Blob::of(&lineage)),
        token,
        ..ClusterFile::default()
    };
    file.list(&lineage.term().nodes, &directory_of(&recruits));
    Ok(file)
}
