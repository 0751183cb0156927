//! Lays out a local cluster's folder, or reads it back.

use std::fs::{DirBuilder, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use troika_agent::files::{self, PRIVATE, PUBLIC};
use troika_agent::{CONSOLE_CERTIFICATE, CONSOLE_KEY, NodeConfig};
use troika_attest::certificates::generate_tls_key;
use troika_wire::{Epoch, Membership, Settings};

use super::Options;
use crate::ClusterFile;
use crate::authority::Authority;

const RECORD: &str = "dev.toml";
const RECORD_FORMAT: u32 = 1;
const PORTS_PER_NODE: u16 = 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    format: u32,
    replicas: u8,
    base_port: u16,
    /// Rises with every start, because every start forms the cluster anew.
    epoch: Epoch,
    settings: Settings,
}

pub struct Plan {
    pub dir: PathBuf,
    pub settings: Settings,
    pub nodes: Vec<(PathBuf, NodeConfig)>,
    pub(super) epoch: Epoch,
    pub(super) authority: Authority,
    _lock: File,
}

impl Plan {
    pub fn prepare(options: &Options) -> anyhow::Result<Self> {
        // Bad flags are refused before anything is created.
        updated(None, options)?;
        let dir = make_private_dir(&options.dir)?;
        let lock = files::lock(&dir, "`troika dev`")?;
        let old = files::read_settings(&dir.join(RECORD), RECORD_FORMAT)?;
        let is_new = old.is_none();
        let record = updated(old, options)?;
        let authority = Authority::open(&dir, is_new)?;

        let node = |id: u8| {
            let node_dir = make_private_dir(&dir.join(format!("node-{id}")))?;
            let first_port = record.base_port + PORTS_PER_NODE * u16::from(id);
            let config = prepare_node(&node_dir, first_port, &authority)?;
            anyhow::Ok((node_dir, config))
        };
        let nodes = (0..record.replicas).map(node).collect::<Result<_, _>>()?;
        std::fs::remove_file(dir.join(ClusterFile::NAME)).ok();
        files::write_atomically(&dir.join(RECORD), toml::to_string(&record)?.as_bytes(), PUBLIC)?;
        Ok(Self {
            dir,
            settings: record.settings,
            nodes,
            epoch: record.epoch,
            authority,
            _lock: lock,
        })
    }
}

fn updated(old: Option<Record>, options: &Options) -> anyhow::Result<Record> {
    let mut record = old.unwrap_or(Record {
        format: RECORD_FORMAT,
        replicas: options.replicas.unwrap_or(3),
        base_port: 8443,
        epoch: 0,
        settings: Settings::default(),
    });
    ensure!(
        options.replicas.is_none_or(|replicas| replicas == record.replicas),
        "the cluster in {} has {} replicas; use another folder for another size",
        options.dir.display(),
        record.replicas
    );
    record.epoch += 1;
    record.base_port = options.base_port.unwrap_or(record.base_port);
    record.settings.pillars = options.pillars.unwrap_or(record.settings.pillars);
    ensure!(
        (1..=u16::MAX - 99).contains(&record.base_port),
        "the base port must be from 1 to 65436"
    );
    Membership::check_size(record.replicas.into())?;
    record.settings.validate()?;
    Ok(record)
}

fn prepare_node(dir: &Path, first_port: u16, authority: &Authority) -> anyhow::Result<NodeConfig> {
    // A node that an earlier run left behind is named before its files change.
    let _lock = files::lock(dir, "`troika node`")?;
    let address = |offset| SocketAddr::from((Ipv4Addr::LOCALHOST, first_port + offset));
    let old = NodeConfig::load_if_present(dir)?;
    let config = NodeConfig {
        format: NodeConfig::FORMAT,
        https: address(0),
        console: address(1),
        peer: address(2),
        administrator: authority.administrator.public()?,
        program: old.as_ref().and_then(|old| old.program.clone()),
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
