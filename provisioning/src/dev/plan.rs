//! Lays out a local cluster's folder, or reads it back.

use std::fs::{DirBuilder, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use troika_agent::files::{self, PRIVATE, PUBLIC};
use troika_agent::{
    CONSOLE_CERTIFICATE, CONSOLE_KEY, DATA, EnclavePackage, NodeConfig, REPLICA_SEALED, SEALED,
};
use troika_api::{Isolation, Mode, Policy};
use troika_attest::Terms;
use troika_platform::certificates::generate_tls_key;
use troika_wire::{Protocol, Settings};

use super::Options;
use crate::ClusterFile;
use crate::attest::read_policy;
use crate::authority::Authority;
use crate::enclave_flags::{EnclaveFlags, default_bundle};

const RECORD: &str = "dev.toml";
const RECORD_FORMAT: u32 = 1;
const PORTS_PER_NODE: u16 = 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    format: u32,
    replicas: u8,
    base_port: u16,
    pillars: u8,
    mode: Mode,
    /// Left out for Hybster, so that a release which knows no other still reads the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    protocol: Option<Protocol>,
    isolation: Isolation,
    /// Until it is false, the cluster has never been announced, and a start begins it afresh.
    forming: bool,
}

pub struct Plan {
    pub dir: PathBuf,
    pub settings: Settings,
    pub nodes: Vec<(PathBuf, NodeConfig)>,
    record: Record,
    policy: Policy,
    pub(super) authority: Authority,
    _lock: File,
}

impl Plan {
    pub fn prepare(options: &Options) -> anyhow::Result<Self> {
        // Bad flags are refused before anything is created.
        updated(None, options)?;
        let policy = options.policy.as_deref().map(read_policy).transpose()?;
        let dir = make_private_dir(&options.dir)?;
        let lock = files::lock(&dir, "`troika dev`")?;
        let old = files::read_settings(&dir.join(RECORD), RECORD_FORMAT)?;
        let is_new = old.is_none();
        let has_nodes = dir.join("node-0").join(SEALED).exists();
        ensure!(!(is_new && has_nodes), "{} has nodes, but its {RECORD} is missing", dir.display());
        let record = updated(old, options)?;
        let EnclaveFlags { bundle, pccs, collateral, .. } = &options.enclave;
        ensure!(
            record.mode != Mode::Native || bundle.is_none(),
            "--bundle needs --mode sgx or sgx-sim"
        );
        ensure!(
            record.mode == Mode::Sgx || (pccs.is_none() && collateral.is_none()),
            "only sgx mode has a use for collateral"
        );
        ensure!(
            record.forming || policy.is_none(),
            "the cluster has a policy; `troika attest set-policy` replaces it"
        );
        let authority = Authority::open(&dir, is_new)?;

        let node = |id: u8| {
            let node_dir = make_private_dir(&dir.join(format!("node-{id}")))?;
            let config = prepare_node(&node_dir, id, &record, &authority, &options.enclave)?;
            anyhow::Ok((node_dir, config))
        };
        let nodes: Vec<_> = (0..record.replicas).map(node).collect::<Result<_, _>>()?;
        let bundle = nodes[0]
            .1
            .bundle
            .as_ref()
            .map(|bundle| EnclavePackage::open(&nodes[0].0.join(bundle), record.mode));
        let usual = bundle.transpose()?.map(|bundle| bundle.policy()).unwrap_or_default();
        let policy = match policy {
            Some(own) if own.signers.is_empty() => Policy { signers: usual.signers, ..own },
            own => own.unwrap_or(usual),
        };
        std::fs::remove_file(dir.join(ClusterFile::NAME)).ok();
        record.save(&dir)?;
        Ok(Self { dir, settings: record.settings(), nodes, record, policy, authority, _lock: lock })
    }

    pub fn terms(&self) -> Terms<'_> {
        Terms { mode: self.record.mode, isolation: self.record.isolation, policy: &self.policy }
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.record.protocol.unwrap_or_default()
    }

    pub(super) fn is_new(&self) -> bool {
        self.record.forming
    }

    pub(super) fn mark_formed(&mut self) -> anyhow::Result<()> {
        self.record.forming = false;
        self.record.save(&self.dir)
    }
}

impl Record {
    fn settings(&self) -> Settings {
        Settings { pillars: self.pillars, ..Settings::default() }
    }

    fn address(&self, node: u8, offset: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.base_port + PORTS_PER_NODE * u16::from(node) + offset).into()
    }

    fn save(&self, dir: &Path) -> anyhow::Result<()> {
        files::write_atomically(&dir.join(RECORD), toml::to_string(self)?.as_bytes(), PUBLIC)
    }
}

fn updated(old: Option<Record>, options: &Options) -> anyhow::Result<Record> {
    let (mode, protocol) =
        (options.enclave.mode.unwrap_or_default(), options.protocol.unwrap_or_default());
    let mut record = old.unwrap_or(Record {
        format: RECORD_FORMAT,
        replicas: options.replicas.unwrap_or(if protocol == Protocol::Hybster { 3 } else { 4 }),
        base_port: 8443,
        pillars: options.pillars.unwrap_or(protocol.usual_settings().pillars),
        mode,
        protocol: options.protocol.filter(|protocol| *protocol != Protocol::Hybster),
        isolation: options.isolation.unwrap_or(mode.default_isolation()),
        forming: true,
    });
    for (what, asked, fixed) in [
        ("replicas", options.replicas, record.replicas),
        ("pillars", options.pillars, record.pillars),
    ] {
        let dir = options.dir.display();
        ensure!(
            asked.is_none_or(|asked| asked == fixed),
            "the cluster in {dir} has {fixed} {what}; use another folder for another number"
        );
    }
    let Record { mode, isolation, .. } = record;
    let protocol = record.protocol.unwrap_or_default();
    ensure!(
        options.protocol.is_none_or(|asked| asked == protocol),
        "the cluster in {} runs {protocol}; use another folder for another protocol",
        options.dir.display()
    );
    ensure!(
        options.enclave.mode.is_none_or(|asked| asked == mode)
            && options.isolation.is_none_or(|asked| asked == isolation),
        "the cluster in {} runs in {mode} mode with {isolation} isolation; use another folder for another",
        options.dir.display()
    );
    record.base_port = options.base_port.unwrap_or(record.base_port);
    ensure!(
        (1..=u16::MAX - 99).contains(&record.base_port),
        "the base port must be from 1 to 65436"
    );
    protocol.check_size(record.replicas.into())?;
    protocol.check_settings(&record.settings())?;
    Ok(record)
}

fn prepare_node(
    dir: &Path,
    id: u8,
    record: &Record,
    authority: &Authority,
    flags: &EnclaveFlags,
) -> anyhow::Result<NodeConfig> {
    // A node that an earlier run left behind is named before its files change.
    let _lock = files::lock(dir, "`troika node`")?;
    if record.forming {
        std::fs::remove_file(dir.join(SEALED)).ok();
        std::fs::remove_file(dir.join(REPLICA_SEALED)).ok();
        std::fs::remove_dir_all(dir.join(DATA)).ok();
    }
    let old = NodeConfig::load_if_present(dir)?;
    let (program, old_bundle) =
        old.clone().map(|old| (old.program, old.bundle)).unwrap_or_default();
    let usual =
        (record.mode != Mode::Native && program.is_none()).then(|| default_bundle(record.mode));
    let [named, usual] =
        [flags.bundle.clone(), usual].map(|path| path.map(std::path::absolute).transpose());
    let config = NodeConfig {
        format: NodeConfig::FORMAT,
        https: record.address(id, 0),
        console: record.address(id, 1),
        peer: record.address(id, 2),
        administrator: Some(authority.administrator.public()?),
        detours: old.as_ref().map(|old| old.detours.clone()).unwrap_or_default(),
        backups: old.as_ref().and_then(|old| old.backups.clone()),
        mode: record.mode,
        isolation: Some(record.isolation),
        bundle: named?.or(old_bundle).or(usual?),
        collateral: flags
            .collateral_source()?
            .or(old.as_ref().and_then(|old| old.collateral.clone())),
        program,
        installer: old.as_ref().and_then(|old| old.installer.clone()),
        http: old.as_ref().and_then(|old| old.http),
        public_https_port: old.as_ref().and_then(|old| old.public_https_port),
        clients: old.as_ref().map(|old| old.clients).unwrap_or_default(),
    };
    if old.as_ref() != Some(&config) {
        config.save(dir)?;
    }
    let key = generate_tls_key()?;
    let certificate = authority.certify("Troika console", &key)?;
    files::write_atomically(&dir.join(CONSOLE_KEY), &key.private_key_to_pem_pkcs8()?, PRIVATE)?;
    files::write_atomically(&dir.join(CONSOLE_CERTIFICATE), certificate.as_bytes(), PUBLIC)?;
    Ok(config)
}

fn make_private_dir(dir: &Path) -> anyhow::Result<PathBuf> {
    ensure!(dir.to_str().is_some(), "the folder's name must be UTF-8");
    let made =
        DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| dir.canonicalize());
    made.with_context(|| format!("cannot make the folder {}", dir.display()))
}
