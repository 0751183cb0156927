//! Starts a throwaway node twice: once to seal, and once to unseal.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;

use troika_api::{Evidence, Mode, PublicKey};

use super::{CheckError, fail};
use crate::NodeConfig;
use crate::folder::NodeFolder;
use crate::incarnation::RunningCompartments;

pub async fn run(mode: Mode, package: &Path) -> Result<Evidence, CheckError> {
    let fix = match mode {
        Mode::Sgx => {
            "if no quote was made, register this platform with the PCCS in /etc/sgx_default_qcnl.conf. Otherwise see Occlum's output above, and free some memory."
        }
        _ => "see Occlum's output above. Free some memory, or rebuild the enclave package.",
    };
    start_twice(mode, package).await.or_else(|error| fail(error, fix))
}

async fn start_twice(mode: Mode, package: &Path) -> anyhow::Result<Evidence> {
    let (dir, any_port) = (tempfile::tempdir()?, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
    let folder = Rc::new(NodeFolder::lock(dir.path())?);
    let config = NodeConfig {
        administrator: Some(PublicKey([0; 32])),
        mode,
        bundle: Some(std::path::absolute(package)?),
        ..NodeConfig::new(any_port, any_port, any_port)
    };
    let start = async || {
        let mut incarnation = RunningCompartments::default();
        let launched = incarnation.launch(&config, &folder).await;
        incarnation.stop(None).await;
        launched.map(|(_, info)| info.evidence)
    };
    let (first, second) = (start().await?, start().await?);
    anyhow::ensure!(
        first.identity.node_key == second.identity.node_key,
        "the enclave cannot unseal what it sealed"
    );
    Ok(second)
}
