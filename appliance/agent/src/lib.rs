//! The agent: the host side of a node. It runs the compartments, stores the node's files, fetches
//! collateral and relays signed commands.
//!
//! It is not trusted, and holds no credential that could change the cluster. Start with [`run`] in
//! this file, and then read `api/mod.rs`.

mod api;
mod backoff;
pub mod client;
mod collateral;
mod compartment;
mod config;
mod disk_space;
pub mod doctor;
mod enclave_package;
mod events;
pub mod files;
mod folder;
mod incarnation;
pub mod installer;
mod log_buffer;
pub mod membership;
mod node;
pub mod pccs;
mod plain_port;
mod schedule;
mod signals;
pub mod terminal;

use std::net::TcpListener;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, setpgid};
use tokio::time::{Instant, sleep_until};
use troika_api::{ClientSettings, Mode};
use troika_attest::EvidenceVerifier;
use troika_https::HostCertificates;
use troika_runtime::{Shares, listen, spawn_critical};

pub use api::{CLAIM_CODE, ConsoleFiles, LocalConsole, embed_console, is_claim_code};
pub use collateral::{CollateralSource, read_collateral};
pub use config::NodeConfig;
pub use enclave_package::EnclavePackage;
pub use folder::{CONSOLE_CERTIFICATE, CONSOLE_KEY, DATA, REPLICA_SEALED, SEALED};
pub use signals::termination;

use crate::api::AgentApi;
use crate::collateral::CollateralUpdater;
use crate::folder::NodeFolder;
use crate::incarnation::{NodeExit, RunningCompartments};
use crate::node::NodeHandle;
use crate::plain_port::{CHALLENGES_MAX, PlainPort};

pub const BACKUPS: &str = "backups";
const LAUNCH_INTERVAL_MIN: Duration = Duration::from_millis(500);

struct Agent {
    config: NodeConfig,
    folder: Rc<NodeFolder>,
    console: TcpListener,
    tls: troika_https::Acceptor,
    api: AgentApi,
}

/// Runs the node in `dir` until a signal stops it or a compartment fails permanently.
pub async fn run(dir: &Path, verifier: &EvidenceVerifier) -> anyhow::Result<()> {
    let mut terminated = pin!(termination()?);
    // Fails only for a session leader, which is already a process group leader.
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).ok();

    let config = NodeConfig::load(dir)?;
    let folder = Rc::new(NodeFolder::lock(dir)?);
    let log_buffer = folder.log_buffer.clone();
    troika_runtime::process::copy_log(move |line| log_buffer.add(line));
    let tls = troika_https::acceptor(&folder.console_certificate()?, HostCertificates::default())?;
    let console = listen(config.console)?;
    let api = AgentApi::new(folder.clone(), &config, verifier);
    if let Some(address) = config.http {
        let https_port = config.public_https_port.unwrap_or(config.https.port());
        let limits = Rc::new(Shares::new(CHALLENGES_MAX));
        let port = PlainPort { https_port, node: api.node.clone(), limits };
        spawn_critical(troika_https::serve(listen(address)?, None, config.clients, port));
    }
    tracing::info!(https = %config.https, console = %config.console, peer = %config.peer, "listening");
    let mut agent = Agent { config, folder, console, tls, api };
    let mut pause = Duration::ZERO;
    loop {
        let (launched, mut incarnation) = (Instant::now(), RunningCompartments::default());
        let ending = tokio::select! {
            () = &mut terminated => Ok(None),
            ending = agent.supervise(&mut incarnation) => ending.map(Some),
        };
        let crash = incarnation.stop(ending.as_ref().ok().and_then(Option::as_ref)).await;
        if ending?.is_none() {
            return Ok(());
        }
        let (mut next_launch, has_crashed) = (launched + LAUNCH_INTERVAL_MIN, crash.is_some());
        if let Some(crash) = crash {
            pause = backoff::next_pause(pause, launched.elapsed());
            tracing::error!("this node starts again in {pause:?}, because {crash}");
            agent.folder.event_log.record(crash);
            next_launch = Instant::now() + pause;
        }
        tokio::select! {
            () = &mut terminated => return Ok(()),
            () = sleep_until(next_launch) => {}
            // Serve the events that explain the crash. In a planned restart, callers wait.
            failed = agent.serve_api(), if has_crashed => return failed,
        }
        // Reload, because node.toml may now name the next release.
        match NodeConfig::load(dir) {
            Ok(config) => agent.config = config,
            Err(error) => tracing::warn!("keeping the previous settings: {error:#}"),
        }
    }
}

impl Agent {
    /// Returns when the node must be restarted.
    async fn supervise(&self, incarnation: &mut RunningCompartments) -> anyhow::Result<NodeExit> {
        let Self { config, folder, api, .. } = self;
        let launched = incarnation.launch(config, folder).await;
        if launched.is_err() && incarnation.has_requested_restart().await {
            return Ok(NodeExit::Requested);
        }
        // A failed first start is probably a configuration error, so it is reported and not
        // retried.
        let has_run = api.node.borrow().is_some();
        if let Err(error) = &launched
            && has_run
            && let Some(crash) = incarnation.find_crash().await
        {
            tracing::error!("{error:#}");
            return Ok(crash);
        }
        if launched.is_err() && config.bundle.is_some() {
            tracing::info!("`troika doctor --dir` checks this machine's enclaves");
        }
        let (handle, info) = launched?;
        api.claims.update(info.membership)?;
        let node = NodeHandle(handle);
        api.node.replace(Some(node.clone()));

        let updater = CollateralUpdater {
            node: &node,
            source: config.collateral.as_ref(),
            dir: &folder.dir,
            quote: &info.evidence.quote,
        };
        let backups = folder.dir.join(config.backups.as_deref().unwrap_or(Path::new(BACKUPS)));
        let serve = async {
            if config.mode == Mode::Sgx {
                updater.initialize().await;
            }

            tokio::select! {
                failed = self.serve_api() => failed,
                never = updater.run(), if config.mode == Mode::Sgx => never,
                never = disk_space::report(&node, &folder.dir) => never,
                never = schedule::run(node.clone(), backups, folder) => never,
            }
        };
        tokio::select! {
            failed = serve => failed.map(|()| NodeExit::Requested),
            ending = incarnation.wait() => ending,
        }
    }

    async fn serve_api(&self) -> anyhow::Result<()> {
        let (console, tls) = (self.console.try_clone()?, Some(self.tls.clone()));
        troika_https::serve(console, tls, ClientSettings::default(), self.api.clone()).await
    }
}
