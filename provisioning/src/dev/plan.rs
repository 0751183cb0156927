//! Creates the folder of a local cluster, or loads an existing one.

use std::fs::{DirBuilder, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use troika_agent::files::{self, PRIVATE, PUBLIC};
use troika_agent::{
    CONSOLE_CERTIFICATE, CONSOLE_KEY, DATA, EnclavePackage, NodeConfig, REPLICA_SEALED, SEALED,
};
use troika_api::{Isolation, Mode, Policy};
use troika_platform::certificates::generate_tls_key;
use troika_wire::{Protocol, Settings};

use super::DevOptions;
use crate::ClusterFile;
use crate::attest::read_policy;
use crate::authority::OperatorKeys;
use crate::enclave_flags::{EnclaveFlags, default_package};

const CONFIG_FILE: &str = "dev.toml";
const CONFIG_FORMAT: u32 = 1;
const PORTS_PER_NODE: u16 = 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DevConfig {
    format: u32,
    replicas: u8,
    base_port: u16,
    pillars: u8,
    pub mode: Mode,
    /// Omitted for Hybster, so that a release without SplitBFT can still read the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    pub isolation: Isolation,
    /// True until the first start completes. While it is true, each start creates the cluster
    /// again.
    pub forming: bool,
}

pub struct DevPlan {
    pub dir: PathBuf,
    pub settings: Settings,
    pub nodes: Vec<(PathBuf, NodeConfig)>,
    pub policy: Policy,
    pub(super) dev: DevConfig,
    pub(super) keys: OperatorKeys,
    _lock: File,
}

impl DevPlan {
    pub fn prepare(options: &DevOptions) -> Result<Self> {
        // Reject invalid flags before anything is created.
        merge_options(None, options)?;
        let policy = options.policy.as_deref().map(read_policy).transpose()?;
        let dir = make_private_dir(&options.dir)?;
        let lock = files::lock(&dir, "`troika dev`")?;
        let old = files::read_settings(&dir.join(CONFIG_FILE), CONFIG_FORMAT)?;
        let is_new = old.is_none();
        let has_nodes = dir.join("node-0").join(SEALED).exists();
        ensure!(
            !(is_new && has_nodes),
            "{} has nodes, but its {CONFIG_FILE} is missing",
            dir.display()
        );
        let dev = merge_options(old, options)?;
        let EnclaveFlags { bundle, pccs, collateral, .. } = &options.enclave;
        ensure!(
            dev.mode != Mode::Native || bundle.is_none(),
            "--bundle needs --mode sgx or sgx-sim"
        );
        ensure!(
            dev.mode == Mode::Sgx || (pccs.is_none() && collateral.is_none()),
            "only sgx mode uses collateral"
        );
        ensure!(
            dev.forming || policy.is_none(),
            "the cluster has a policy; `troika attest set-policy` replaces it"
        );
        let keys = OperatorKeys::open(&dir, is_new)?;

        let node = |id: u8| {
            let node_dir = make_private_dir(&dir.join(format!("node-{id}")))?;
            let config = prepare_node(&node_dir, id, &dev, &keys, &options.enclave)?;
            anyhow::Ok((node_dir, config))
        };
        let nodes: Vec<_> = (0..dev.replicas).map(node).collect::<Result<_, _>>()?;
        let (first_dir, first) = &nodes[0];
        let bundle =
            first.bundle.as_ref().map(|it| EnclavePackage::open(&first_dir.join(it), dev.mode));
        let usual = bundle.transpose()?.map(|bundle| bundle.policy()).unwrap_or_default();
        let policy = match policy {
            Some(own) if own.signers.is_empty() => Policy { signers: usual.signers, ..own },
            own => own.unwrap_or(usual),
        };
        std::fs::remove_file(dir.join(ClusterFile::NAME)).ok();
        dev.save(&dir)?;
        Ok(Self { dir, settings: dev.settings(), nodes, dev, policy, keys, _lock: lock })
    }
}

impl DevConfig {
    fn settings(&self) -> Settings {
        Settings { pillars: self.pillars, ..Settings::default() }
    }

    fn address(&self, node: u8, offset: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.base_port + PORTS_PER_NODE * u16::from(node) + offset).into()
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        files::write_atomically(&dir.join(CONFIG_FILE), toml::to_string(self)?.as_bytes(), PUBLIC)
    }
}

fn merge_options(old: Option<DevConfig>, options: &DevOptions) -> Result<DevConfig> {
    let (mode, protocol) =
        (options.enclave.mode.unwrap_or_default(), options.protocol.unwrap_or_default());
    let mut dev = old.unwrap_or(DevConfig {
        format: CONFIG_FORMAT,
        replicas: options.replicas.unwrap_or(if protocol == Protocol::Hybster { 3 } else { 4 }),
        base_port: 8443,
        pillars: options.pillars.unwrap_or(protocol.default_settings().pillars),
        mode,
        protocol: options.protocol.filter(|protocol| *protocol != Protocol::Hybster),
        isolation: options.isolation.unwrap_or(mode.default_isolation()),
        forming: true,
    });
    let dir = options.dir.display();
    for (what, asked, fixed) in
        [("replicas", options.replicas, dev.replicas), ("pillars", options.pillars, dev.pillars)]
    {
        ensure!(
            asked.is_none_or(|asked| asked == fixed),
            "the cluster in {dir} has {fixed} {what}; use another folder for another number"
        );
    }
    let DevConfig { mode, isolation, .. } = dev;
    let protocol = dev.protocol.unwrap_or_default();
    ensure!(
        options.protocol.is_none_or(|asked| asked == protocol),
        "the cluster in {dir} runs {protocol}; use another folder for another protocol"
    );
    ensure!(
        options.enclave.mode.is_none_or(|asked| asked == mode)
            && options.isolation.is_none_or(|asked| asked == isolation),
        "the cluster in {dir} runs in {mode} mode with {isolation} isolation; use another folder to change that"
    );
    dev.base_port = options.base_port.unwrap_or(dev.base_port);
    ensure!((1..=u16::MAX - 99).contains(&dev.base_port), "the base port must be from 1 to 65436");
    protocol.check_size(dev.replicas.into())?;
    protocol.check_settings(&dev.settings())?;
    Ok(dev)
}

fn prepare_node(
    dir: &Path,
    id: u8,
    dev: &DevConfig,
    keys: &OperatorKeys,
    flags: &EnclaveFlags,
) -> Result<NodeConfig> {
    // Fail if a node from an earlier run is still running, before its files are changed.
    let _lock = files::lock(dir, "`troika node`")?;
    if dev.forming {
        std::fs::remove_file(dir.join(SEALED)).ok();
        std::fs::remove_file(dir.join(REPLICA_SEALED)).ok();
        std::fs::remove_dir_all(dir.join(DATA)).ok();
    }
    let old = NodeConfig::load_if_present(dir)?;
    let [https, console, peer, etcd] = [0, 1, 2, 3].map(|offset| dev.address(id, offset));
    let kept = old.clone().unwrap_or(NodeConfig::new(https, console, peer));
    let usual =
        (dev.mode != Mode::Native && kept.program.is_none()).then(|| default_package(dev.mode));
    let [named, usual] =
        [flags.bundle.clone(), usual].map(|path| path.map(std::path::absolute).transpose());
    let config = NodeConfig {
        format: NodeConfig::FORMAT,
        https,
        console,
        peer,
        etcd: Some(etcd),
        administrator: Some(keys.administrator.public()?),
        mode: dev.mode,
        isolation: Some(dev.isolation),
        bundle: named?.or(kept.bundle).or(usual?),
        collateral: flags.collateral_source()?.or(kept.collateral),
        ..kept
    };
    if old.as_ref() != Some(&config) {
        config.save(dir)?;
    }
    let key = generate_tls_key()?;
    let certificate = keys.certify("Troika console", &key)?;
    files::write_atomically(&dir.join(CONSOLE_KEY), &key.private_key_to_pem_pkcs8()?, PRIVATE)?;
    files::write_atomically(&dir.join(CONSOLE_CERTIFICATE), certificate.as_bytes(), PUBLIC)?;
    Ok(config)
}

fn make_private_dir(dir: &Path) -> Result<PathBuf> {
    ensure!(dir.to_str().is_some(), "the folder's name must be UTF-8");
    let made =
        DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| dir.canonicalize());
    made.with_context(|| format!("cannot make the folder {}", dir.display()))
}
