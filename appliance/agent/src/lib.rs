//! The agent: the untrusted host side of a node. It runs the replica program, keeps the node's
//! files, and relays signed commands. It holds nothing that could change the cluster.

mod api;
mod config;
pub mod files;
mod folder;
mod program;
mod redirect;
mod signals;

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, setpgid};
use tokio::time::{Instant, sleep_until};
use troika_api::Clients;
use troika_api::control::RESTART_STATUS;
use troika_runtime::https::{self, HostCertificates};
use troika_runtime::{listen, spawn_vital};

pub use config::NodeConfig;
pub use folder::{CONSOLE_CERTIFICATE, CONSOLE_KEY, SEALED};
pub use signals::Termination;

use crate::api::Api;
use crate::folder::Folder;
use crate::program::Program;
use crate::redirect::Redirect;

const LAUNCH_INTERVAL_MIN: Duration = Duration::from_millis(500);

/// Runs the node in `dir` until it is told to stop or its replica program fails.
pub async fn run(dir: &Path) -> anyhow::Result<()> {
    let mut termination = Termination::watch()?;
    // Fails only for a session's leader, which leads its group already.
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).ok();

    let config = NodeConfig::load(dir)?;
    let folder = Rc::new(Folder::lock(dir)?);
    let tls = https::acceptor(&folder.console_certificate()?, HostCertificates::default())?;
    let console = listen(config.console)?;
    if let Some(address) = config.http {
        let https_port = config.public_https_port.unwrap_or(config.https.port());
        spawn_vital(https::serve(listen(address)?, None, config.clients, Redirect { https_port }));
    }
    tracing::info!(https = %config.https, console = %config.console, peer = %config.peer, "listening");
    loop {
        let launched = Instant::now();
        let (mut child, program) = Program::launch(&config, folder.clone()).await?;
        let api = Api(Rc::new(program));
        let api = https::serve(console.try_clone()?, Some(tls.clone()), Clients::default(), api);
        let status = tokio::select! {
            () = termination.requested() => return Ok(child.kill().await?),
            failed = api => return failed,
            status = child.wait() => status?,
        };
        anyhow::ensure!(
            status.code() == Some(RESTART_STATUS),
            "the replica program ended: {status}"
        );
        sleep_until(launched + LAUNCH_INTERVAL_MIN).await;
    }
}
