//! The agent: the untrusted host side of a node. It runs the compartments, keeps the node's files,
//! fetches collateral and relays signed commands. It holds nothing that could change the cluster.

mod api;
mod bundle;
pub mod client;
mod collateral;
mod compartment;
mod config;
pub mod doctor;
pub mod files;
mod folder;
mod incarnation;
mod node;
mod pccs;
mod redirect;
mod signals;

use std::net::TcpListener;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, setpgid};
use openssl::ssl::SslAcceptor;
use tokio::time::{Instant, sleep_until};
use troika_api::{Clients, Mode};
use troika_https::HostCertificates;
use troika_runtime::{listen, spawn_vital};

pub use bundle::Bundle;
pub use collateral::{CollateralSource, read_collateral};
pub use config::NodeConfig;
pub use folder::{CONSOLE_CERTIFICATE, CONSOLE_KEY, DATA, REPLICA_SEALED, SEALED};
pub use signals::Termination;

use crate::api::Api;
use crate::collateral::Supplier;
use crate::folder::Folder;
use crate::incarnation::Incarnation;
use crate::node::Node;
use crate::redirect::Redirect;

const LAUNCH_INTERVAL_MIN: Duration = Duration::from_millis(500);

struct Agent {
    config: NodeConfig,
    folder: Rc<Folder>,
    console: TcpListener,
    tls: SslAcceptor,
}

/// Runs the node in `dir` until it is told to stop or a compartment fails.
pub async fn run(dir: &Path) -> anyhow::Result<()> {
    let mut termination = Termination::watch()?;
    // Fails only for a session's leader, which leads its group already.
    setpgid(Pid::from_raw(0), Pid::from_raw(0)).ok();

    let config = NodeConfig::load(dir)?;
    let folder = Rc::new(Folder::lock(dir)?);
    let tls = troika_https::acceptor(&folder.console_certificate()?, HostCertificates::default())?;
    let console = listen(config.console)?;
    if let Some(address) = config.http {
        let https_port = config.public_https_port.unwrap_or(config.https.port());
        spawn_vital(troika_https::serve(
            listen(address)?,
            None,
            config.clients,
            Redirect { https_port },
        ));
    }
    tracing::info!(https = %config.https, console = %config.console, peer = %config.peer, "listening");
    let agent = Agent { config, folder, console, tls };
    loop {
        let (launched, mut incarnation) = (Instant::now(), Incarnation::default());
        let restarts = tokio::select! {
            () = termination.requested() => Ok(false),
            ending = agent.supervise(&mut incarnation) => ending.map(|()| true),
        };
        incarnation.end().await;
        if !restarts? {
            return Ok(());
        }
        sleep_until(launched + LAUNCH_INTERVAL_MIN).await;
    }
}

impl Agent {
    /// Returns when the node wants to be started again.
    async fn supervise(&self, incarnation: &mut Incarnation) -> anyhow::Result<()> {
        let launched = incarnation.launch(&self.config, &self.folder).await;
        let (line, evidence) = launched.inspect_err(|_| {
            self.config.bundle.iter().for_each(|_| {
                tracing::info!("`troika doctor --dir` checks this machine's enclaves")
            });
        })?;
        let node = Rc::new(Node::new(line, evidence));
        let serve = async {
            let api = Api(node.clone());
            let api = troika_https::serve(
                self.console.try_clone()?,
                Some(self.tls.clone()),
                Clients::default(),
                api,
            );
            if self.config.mode != Mode::Sgx {
                return api.await;
            }
            let supplier = Supplier {
                node: &node,
                source: self.config.collateral.as_ref(),
                dir: &self.folder.dir,
            };
            supplier.begin().await;
            tokio::select! {
                failed = api => failed,
                never = supplier.keep_on() => never,
            }
        };
        tokio::select! {
            failed = serve => failed,
            ending = incarnation.ending() => ending,
        }
    }
}
