//! The agent: the untrusted host side of a node. It runs the compartments, keeps the node's files,
//! fetches collateral and relays signed commands. It holds nothing that could change the cluster.

mod api;
mod backoff;
mod claim;
pub mod client;
mod collateral;
mod compartment;
mod config;
pub mod doctor;
mod enclave_package;
mod events;
pub mod files;
mod folder;
mod incarnation;
pub mod installer;
mod log_buffer;
mod node;
mod pccs;
mod plain_port;
mod schedule;
mod signals;

use std::net::TcpListener;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, setpgid};
use openssl::ssl::SslAcceptor;
use tokio::time::{Instant, sleep_until};
use troika_api::{Clients, Mode};
use troika_attest::Verifier;
use troika_https::HostCertificates;
use troika_runtime::Shares;
use troika_runtime::{listen, spawn_vital};

pub use api::{Expected, LocalConsole, Pages, build_in, openapi};
pub use claim::{CLAIM_CODE, is_claim_code};
pub use collateral::{CollateralSource, read_collateral};
pub use config::NodeConfig;
pub use enclave_package::EnclavePackage;
pub use folder::{CONSOLE_CERTIFICATE, CONSOLE_KEY, DATA, REPLICA_SEALED, SEALED};
pub use signals::Termination;

use crate::api::Api;
use crate::backoff::Backoff;
use crate::claim::Claims;
use crate::collateral::Supplier;
use crate::folder::Folder;
use crate::incarnation::{Ending, Incarnation};
use crate::node::{Latest, Node};
use crate::plain_port::{CHALLENGES_MAX, PlainPort};

pub const BACKUPS: &str = "backups";
const LAUNCH_INTERVAL_MIN: Duration = Duration::from_millis(500);

struct Agent {
    config: NodeConfig,
    folder: Rc<Folder>,
    console: TcpListener,
    tls: SslAcceptor,
    claims: Rc<Claims>,
    api: Api,
    node: Latest,
}

/// Runs the node in `dir` until it is told to stop or a compartment gives up.
pub async fn run(dir: &Path, verifier: &Verifier) -> anyhow::Result<()> {
    let mut termination = Termination::watch()?;
    // Fails only for a session's leader, which leads its group already.
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).ok();

    let config = NodeConfig::load(dir)?;
    let folder = Rc::new(Folder::lock(dir)?);
    let logbook = folder.logbook.clone();
    troika_runtime::process::copy_log(move |line| logbook.add(line));
    let tls = troika_https::acceptor(&folder.console_certificate()?, HostCertificates::default())?;
    let (console, node) = (listen(config.console)?, Rc::default());
    if let Some(address) = config.http {
        let https_port = config.public_https_port.unwrap_or(config.https.port());
        spawn_vital(troika_https::serve(
            listen(address)?,
            None,
            config.clients,
            PlainPort {
                https_port,
                node: Rc::clone(&node),
                turns: Rc::new(Shares::new(CHALLENGES_MAX)),
            },
        ));
    }
    tracing::info!(https = %config.https, console = %config.console, peer = %config.peer, "listening");
    let claims = Rc::new(Claims::new(dir));
    let api = Api::new(Rc::clone(&node), claims.clone(), &folder, &config, verifier);
    let mut agent = Agent { config, folder, console, tls, claims, api, node };
    let mut backoff = Backoff::default();
    loop {
        let (launched, mut incarnation) = (Instant::now(), Incarnation::default());
        let ending = tokio::select! {
            () = termination.requested() => Ok(None),
            ending = agent.supervise(&mut incarnation) => ending.map(Some),
        };
        let crash = incarnation.end(ending.as_ref().ok().and_then(Option::as_ref)).await;
        if ending?.is_none() {
            return Ok(());
        }
        let (mut next_launch, has_crashed) = (launched + LAUNCH_INTERVAL_MIN, crash.is_some());
        if let Some(crash) = crash {
            let pause = backoff.pause_after(launched.elapsed());
            tracing::error!("this node starts again in {pause:?}, because {crash}");
            agent.folder.history.record(crash);
            next_launch = Instant::now() + pause;
        }
        tokio::select! {
            () = termination.requested() => return Ok(()),
            () = sleep_until(next_launch) => {}
            // The events say why it crashed. In a planned restart, callers wait for the node.
            failed = agent.serve_api(), if has_crashed => return failed,
        }
        // It may name the next release by now.
        match NodeConfig::load(dir) {
            Ok(config) => agent.config = config,
            Err(error) => tracing::warn!("keeping the settings as they were: {error:#}"),
        }
    }
}

impl Agent {
    /// Returns when the node is to be started again.
    async fn supervise(&self, incarnation: &mut Incarnation) -> anyhow::Result<Ending> {
        let Self { config, folder, .. } = self;
        let launched = incarnation.launch(config, folder).await;
        // A first start that fails is more likely a wrong set-up, which its operator should see.
        let has_run = self.node.borrow().is_some();
        if let Err(error) = &launched
            && has_run
            && let Some(crash) = incarnation.crash().await
        {
            tracing::error!("{error:#}");
            return Ok(crash);
        }
        let (line, info) = launched.inspect_err(|_| {
            config.bundle.iter().for_each(|_| {
                tracing::info!("`troika doctor --dir` checks this machine's enclaves")
            });
        })?;
        self.claims.follow(info.standing)?;
        let node = Rc::new(Node(line));
        self.node.replace(Some(node.clone()));

        let supplier = Supplier {
            node: &node,
            source: config.collateral.as_ref(),
            dir: &folder.dir,
            quote: &info.evidence.quote,
        };
        let backups = folder.dir.join(config.backups.as_deref().unwrap_or(Path::new(BACKUPS)));
        let serve = async {
            if config.mode == Mode::Sgx {
                supplier.begin().await;
            }

            tokio::select! {
                failed = self.serve_api() => failed,
                never = supplier.keep_on(), if config.mode == Mode::Sgx => never,
                never = schedule::keep_on(node.clone(), backups, &folder.history) => never,
            }
        };
        tokio::select! {
            failed = serve => failed.map(|()| Ending::Requested),
            ending = incarnation.ending() => ending,
        }
    }

    async fn serve_api(&self) -> anyhow::Result<()> {
        let (console, tls) = (self.console.try_clone()?, Some(self.tls.clone()));
        troika_https::serve(console, tls, Clients::default(), self.api.clone()).await
    }
}
